// Lp and GeM: a root of a sum of powers.
{% include "reducers/parts/doubles.wgsl" if doubles else "reducers/parts/wide.wgsl" %}

fn padding(plane: i32) -> State {
    return times(inner_power(real_of(padding_bits()), plane), wide(Real(u.padding_cells)));
}

{% set is_any_mean = arithmetic.inner.floor is not none and not arithmetic.p %}
{% if is_any_mean %}
// With p this near 0, every power lies near 1. A mean then sums each power less 1, whose digits are
// those that matter. The drivers' functions are imprecise there, so these use series.
const LN_TWO: Real = 0.6931471805599453;

fn is_small(plane: i32) -> bool {
    return abs(exponent(plane)) < 1.0 / (Real(BIAS) * LN_TWO);
}

fn small_exponent(plane: i32) -> Real {
    return select(exponent(plane), Real(1e-30), abs(exponent(plane)) < 1e-30);
}

fn power_less_one(given: Real, plane: i32) -> State {
    let least = real_of(inner_power_floor_bits());
    let value = select(given, least, !is_nan(given) & (given < least));
    let parts = widened(value);
    let p = small_exponent(plane);
    let t = p * ((parts.scale + log_two(parts.fraction)) * LN_TWO);
    var series = Real(1.0);
{% for n in range(19 if is_double else 11, 1, -1) %}
    series = 1.0 + series * t * {{ 1 / n }};
{% endfor %}
    return unless_special(State(series * t, 0.0), value, special_power(value, p) - 1.0);
}

// `(1 + excess) ** (1 / p)`. Only cells of 0, infinity or NaN take `excess` out of the series' range.
fn root_of_excess(excess: Real, plane: i32) -> State {
    let t = excess / (2.0 + excess);
    var series = Real(0.0);
{% for n in range(61 if is_double else 27, 0, -2) %}
    series = series * (t * t) + {{ 1 / n }};
{% endfor %}
    let near = wide_exp(0.0, series * t * (2.0 / LN_TWO) / small_exponent(plane));
    return either(root(wide(1.0 + excess), plane), near, is_finite(excess) & (excess > -0.7));
}

fn either(a: State, b: State, is_b: bool) -> State {
    return State(select(a.fraction, b.fraction, is_b), select(a.scale, b.scale, is_b));
}

{% endif %}
fn from_cell(cell: Cell, plane: i32) -> State {
    let power = inner_power(decode_x(cell.x), plane);
    return {{ "either(power, power_less_one(decode_x(cell.x), plane), is_small(plane))" if is_any_mean else "power" }};
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    let sum = {{ "divided(state, Real(max(side.counts, 1u)))" if "counts" in formats.sides else "state" }};
    var norm = root(averaged(sum), plane);
{% if is_any_mean %}
    norm = either(norm, root_of_excess(narrowed(averaged(sum)), plane), is_small(plane));
{% endif %}
    return Result(encode_y(narrowed(masked(norm, !is_empty(state)))));
}
