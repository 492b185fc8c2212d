// Wide floats, `fraction * 2^scale`, whose powers and sums neither overflow nor underflow. The
// scale is a whole number. Zeros have scales below all others, and infinity and NaN above.
{% include "reducers/parts/floats.wgsl" %}

const NO_CELLS: Real = -2e37;
const ZERO: Real = -1e37;
const BEYOND: Real = 1e37;

struct State {
    fraction: Real,
    scale: Real,
}

{% set state_fields = ("fraction", "scale") %}
{% include "reducers/parts/float_fields.wgsl" %}

// The size of a finite number other than 0, with a fraction from 1 to 2. Denormals are read as
// integers, since arithmetic may flush them.
fn widened(value: Real) -> State {
    let size = size_bits(value);
    let is_denormal = size >> DIGITS == Bits(0);
    let bits = select(size, bitcast<Bits>(Real({{ "size" if is_double else "i32(size)" }})), is_denormal);
    let scale = i32(bits >> DIGITS) - select(BIAS, 2 * BIAS + i32(DIGITS) - 1, is_denormal);
    let fraction = (bits & ((Bits(1) << DIGITS) - Bits(1))) | (Bits(BIAS) << DIGITS);
    return State(bitcast<Real>(fraction), Real(scale));
}

fn narrowed(state: State) -> Real {
    let parts = widened(state.fraction);
    let scale = parts.scale + state.scale;
    let units = parts.fraction * two_to(min(scale + Real(BIAS + i32(DIGITS) - 1), Real(DIGITS)));
    let denormal = bitcast<Bits>(units + COUNTING) - bitcast<Bits>(COUNTING);
    let normal = bitcast<Bits>(parts.fraction * two_to(clamp(scale, Real(1 - BIAS), Real(BIAS))));
    var size = select(normal, denormal, scale <= Real(-BIAS));
    size = select(size, infinity_bits(), scale > Real(BIAS));
    let value = with_sign(real_from(size), has_sign(state.fraction));
    let is_ordinary = is_finite(state.fraction) & (size_bits(state.fraction) != Bits(0));
    return select(state.fraction, value, is_ordinary);
}

// `ordinary`, unless `value` is 0, infinite or NaN, which give `special`.
fn unless_special(ordinary: State, value: Real, special: Real) -> State {
    let is_special = !is_finite(value) | (size_bits(value) == Bits(0));
    let scale = select(BEYOND, select(Real(0.0), ZERO, size_bits(special) == Bits(0)), is_finite(special));
    return State(select(ordinary.fraction, special, is_special), select(ordinary.scale, scale, is_special));
}

fn wide(value: Real) -> State {
    let parts = widened(value);
    return unless_special(State(with_sign(parts.fraction, has_sign(value)), parts.scale), value, value);
}

fn times(a: State, b: State) -> State {
    let fraction = a.fraction * b.fraction;
    return State(fraction, select(BEYOND, max(a.scale + b.scale, ZERO), is_finite(fraction)));
}

// 2^(whole + extra).
fn wide_exp(whole: Real, extra: Real) -> State {
    let more = floor(extra + 0.5);
    return State(exp_two(clamp(extra - more, Real(-0.5), Real(0.5))), whole + more);
}

// The leading half of a number's digits, whose product with a scale is exact.
fn leading(value: Real) -> Real {
    return bitcast<Real>(bitcast<Bits>(value) & ~((Bits(1) << (DIGITS / 2u + 1u)) - Bits(1)));
}

fn trailing(value: Real) -> Real {
    return rounded(value - leading(value));
}

fn is_whole(value: Real) -> bool {
    return floor(value) == value;
}

fn is_odd(value: Real) -> bool {
    return is_whole(value) & !is_whole(value * 0.5);
}

// The power `q` of 0, infinity or NaN, without its sign.
fn special_power(value: Real, q: Real) -> Real {
    let grows = (size_bits(value) == Bits(0)) == (q < 0.0);
    let power = select(select(Real(0.0), infinity(), grows), not_a_number(), is_nan(value));
    return select(power, Real(1.0), q == 0.0);
}

// `size`, the power `q` of a number's size, as the power of the number itself.
fn signed_power(size: State, value: Real, q: Real) -> State {
    let is_negative = has_sign(value);
    let is_undefined = is_negative & !is_whole(q) & is_finite(value) & (size_bits(value) != Bits(0));
    return State(
        select(with_sign(size.fraction, is_negative & is_odd(q)), not_a_number(), is_undefined),
        select(size.scale, BEYOND, is_undefined),
    );
}

fn exponent(plane: i32) -> Real {
{% if arithmetic.p %}
    return {{ arithmetic.p }}.0;
{% elif "exponent" in formats.tables %}
    return from_raw(exponent_at(plane, 0));
{% else %}
    return real_of(p_bits());
{% endif %}
}

{# Defines `name(value, plane)`, which is the map that a `Power` describes. `at_zero` makes 0 follow
   the formula instead. #}
{% macro define_power(name, power, at_zero=false) %}
fn {{ name }}(given: Real, plane: i32) -> State {
{% if power.floor is none %}
    let is_floored = false;
    let value = given;
{% else %}
    let is_floored = !is_nan(given) & (given < real_of({{ name }}_floor_bits()));
    let value = select(given, real_of({{ name }}_floor_bits()), is_floored);
{% endif %}
    let q = {{ power.slope }}.0 * exponent(plane) + {{ power.shift }}.0;
    let parts = widened(value);
{% if arithmetic.p %}
{% set q = power.slope * arithmetic.p + power.shift %}
    let product = {{ (["parts.fraction"] * (q | abs)) | join(" * ") or "Real(1.0)" }};
    let ordinary = State({{ "1.0 / " if q < 0 else "" }}product, q * parts.scale);
{% else %}
    let exact = leading(q) * parts.scale;
    let whole = floor(exact);
    let extra = trailing(q) * parts.scale + q * log_two(parts.fraction);
    let ordinary = wide_exp(whole, rounded(exact - whole) + extra);
{% endif %}
    var power = unless_special(ordinary, value, special_power(value, q));
{% if power.sign == "plain" %}
    power = signed_power(power, value, q);
{% elif power.sign == "odd" %}
    power.fraction = with_sign(power.fraction, has_sign(value));
{% endif %}
{% if "exponent" in formats.tables %}
    // A learnt exponent may have diverged.
    power = State(select(power.fraction, not_a_number(), is_nan(q)), select(power.scale, BEYOND, is_nan(q)));
{% endif %}
{% if power.logs %}
    let finite_log = (parts.scale + log_two(parts.fraction)) * 0.6931471805599453;
    let natural_log = wide(select(abs(value), finite_log, is_finite(value)));
{% for _ in range(power.logs) %}
    power = times(power, natural_log);
{% endfor %}
{% endif %}
{% if at_zero %}
    return power;
{% else %}
    let is_one = {{ "false" if power.gated or power.logs or power.sign == "odd" else "q == 0.0" }};
    let is_zero = ((size_bits(value) == Bits(0)) & !is_one){{ " | is_floored" if power.gated else "" }};
    return masked(power, !is_zero);
{% endif %}
}
{% endmacro %}
{{ define_power("inner_power", arithmetic.inner, reducer.name == "norm") }}
{% if arithmetic.outer %}
{{ define_power("outer_power", arithmetic.outer) }}
{% endif %}

// The p-th root.
fn root(sum: State, plane: i32) -> State {
    let p = exponent(plane);
    let parts = widened(sum.fraction);
    let scale = parts.scale + sum.scale;
    let whole = floor(scale / p);
{% if arithmetic.p == 1 %}
    let ordinary = State(parts.fraction, scale);
{% elif arithmetic.p == 2 %}
    let ordinary = State(sqrt(parts.fraction * two_to(scale - 2.0 * whole)), whole);
{% else %}
    let left = rounded(rounded(scale) - whole * leading(p)) - whole * trailing(p);
    let ordinary = wide_exp(whole, (left + log_two(parts.fraction)) / p);
{% endif %}
    let size = unless_special(ordinary, sum.fraction, special_power(sum.fraction, p));
    // A sum is negative only for an odd p, and then has a root only if p is 1 or -1.
    return signed_power(size, sum.fraction, select(Real(0.5), p, abs(p) == 1.0));
}

fn identity() -> State {
    return State(0.0, NO_CELLS);
}

fn is_empty(state: State) -> bool {
    return state.scale <= NO_CELLS;
}

fn combine(a: State, b: State) -> State {
    let scale = max(a.scale, b.scale);
    return State(a.fraction * two_to(a.scale - scale) + b.fraction * two_to(b.scale - scale), scale);
}

fn divided(state: State, divisor: Real) -> State {
    return State(state.fraction / divisor, state.scale);
}

// The state over the problem's divisor, which may be far from 1.
fn averaged(state: State) -> State {
    let divisor = wide(real_of(divisor_bits()));
    return State(state.fraction / divisor.fraction, state.scale - divisor.scale);
}
