// Sums of `exp(x - largest)`: logsumexp and soft pooling. For a target `seed`, it gives instead the
// seeds of their derivatives. With a side `x`, it sums those seeds, whose keys are negated, and gives the
// gradient. With a source `a`, it weighs each term by that, and the seeds in a side give the tangent.
{% include "reducers/parts/floats.wgsl" %}

struct State {
    // A quarter of the largest cell, so that no difference overflows, or one of the keys beyond that.
    key: Real,
    total: Real,
    // The same sum with each term times `x - largest`.
    moment: Real,
}

{% set quarter = 2.0 ** (1022 if is_double else 126) %}
const INFINITE: Real = {{ 1.25 * quarter }};
const NAN: Real = {{ 1.5 * quarter }};
const NO_CELL: Real = {{ -1.5 * quarter }};

{% set state_fields = ("key", "total", "moment") %}
{% include "reducers/parts/float_fields.wgsl" %}

fn identity() -> State {
    return State(NO_CELL, 0.0, 0.0);
}

fn key_of(value: Real) -> Real {
    let special = select(with_sign(INFINITE, has_sign(value)), NAN, is_nan(value));
    return select(special, value * 0.25, is_finite(value));
}

fn from_cell(cell: Cell, plane: i32) -> State {
    return State(key_of(decode_x(cell.x)), {{ "decode_a(cell.a)" if "a" in formats.sources else "1.0" }}, 0.0);
}

fn padding(plane: i32) -> State {
    return State(key_of(real_of(padding_bits())), {{ "0.0" if "a" in formats.sources else "Real(u.padding_cells)" }}, 0.0);
}

// The difference of two cells, from that of their keys. Below its bound, `exp` of it is 0.
fn exponent_of(gap: Real) -> Real {
    return 4.0 * clamp(gap, Real(-BIAS), Real(0.0));
}

fn exponential(exponent: Real) -> Real {
    let twos = exponent * 1.4426950408889634;
{% if is_double %}
    let whole = floor(twos + 0.5);
    return exp_two(twos - whole) * two_to(whole);
{% else %}
    return select(0.0, exp2(twos), twos > Real(1 - BIAS));
{% endif %}
}

// For a value of 1 or more.
fn logarithm(value: Real) -> Real {
    let scale = bitcast<Bits>(value) >> DIGITS;
    let fraction = bitcast<Real>(bitcast<Bits>(value) - ((scale - Bits(BIAS)) << DIGITS));
    return (Real(i32(scale) - BIAS) + log_two(fraction)) * 0.6931471805599453;
}

fn combine(a: State, b: State) -> State {
    // With one comparison for both, FXC makes a swap of them, at which wine's Direct3D aborts.
    let high = select(vec2(b.total, b.moment), vec2(a.total, a.moment), a.key >= b.key);
    var low = select(vec2(b.total, b.moment), vec2(a.total, a.moment), a.key < b.key);
    let exponent = exponent_of(-abs(a.key - b.key));
{% if reducer.name == "soft" %}
    low.y += exponent * low.x;
{% endif %}
    let sums = high + low * exponential(exponent);
    return State(max(a.key, b.key), sums.x, sums.y);
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    let total = max(state.total, Real(1.0));
{% if "x" in formats.sides %}
    let exponent = exponent_of(key_of(decode_x(side.x)) + state.key);
    let factor = {{ "state.total * exponent + state.moment" if reducer.name == "soft" else "state.total" }};
    return Result(encode_y(exponential(exponent) * factor));
{% elif "seed" in formats.targets %}
    let grad = {{ "decode_grad(side.grad)" if "grad" in formats.sides else "Real(1.0)" }};
    let share = select(grad / total, not_a_number(), state.key == NAN);
    let seed = State(-state.key, share, share * (1.0 - state.moment / total));
    return as_result(to_carry(masked(seed, (state.key > -INFINITE) & (size_bits(grad) != Bits(0)))));
{% elif "slopes" in formats.sides %}
    let seed = from_carry(slopes_of(side));
    let tangent = {{ "seed.total * state.moment + seed.moment * state.total" if reducer.name == "soft" else "seed.total * state.total" }};
    return Result(encode_y(select(tangent, Real(0.0), size_bits(seed.total) == Bits(0))));
{% else %}
    let special = select(with_sign(infinity(), state.key < 0.0), not_a_number(), state.key == NAN);
    let excess = {{ "state.moment / total" if reducer.name == "soft" else "logarithm(total)" }};
    let value = select(4.0 * state.key + excess, special, abs(state.key) >= INFINITE);
    return Result(encode_y({{ "select(value, Real(0.0), state.key == NO_CELL)" if reducer.name == "soft" else "value" }}));
{% endif %}
}
