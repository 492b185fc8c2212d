// A variance or its root, by Chan's pairwise merge. For a target `seed`, it gives instead each window's
// slope as a line, which `variance_gradient.wgsl` and `variance_tangent.wgsl` read.
{% include "reducers/parts/floats.wgsl" %}

// Cells are quartered, so that no difference overflows.
struct State {
    count: Real,
    // One of the cells. The difference of two is exact where they are close, unlike that of means.
    anchor: Real,
    // The mean less the anchor.
    offset: Real,
    // The root mean square of the deviations, which fits wherever the cells do. NaN if one is not finite.
    spread: Real,
}

{% set state_fields = ("count", "anchor", "offset", "spread") %}
{% include "reducers/parts/float_fields.wgsl" %}

fn identity() -> State {
    return State();
}

fn repeated(value: Real, count: Real) -> State {
    let is_number = is_finite(value);
    return State(count, select(Real(0.0), value * 0.25, is_number), 0.0, select(not_a_number(), Real(0.0), is_number));
}

fn from_value(value: Real) -> State {
    return repeated(value, 1.0);
}

fn padding(plane: i32) -> State {
    return repeated(real_of(padding_bits()), Real(u.padding_cells));
}

fn combine(a: State, b: State) -> State {
    let count = a.count + b.count;
    let share = vec2(a.count, b.count) / max(count, Real(1.0));
    let anchor = select(b.anchor, a.anchor, a.count > 0.0);
    let step = rounded(b.anchor - anchor) + (b.offset - a.offset);
    let gap = select(Real(0.0), abs(step), min(a.count, b.count) > 0.0);
    // A power of two near the largest of the three keeps their squares in range.
    let scale = bitcast<Bits>(max(max(a.spread, b.spread), gap)) & infinity_bits();
    let parts = vec3(a.spread, b.spread, gap) * real_from((Bits(2 * BIAS) << DIGITS) - scale);
    let squares = parts * parts * vec3(share, share.x * share.y);
    let spread = rounded(sqrt(squares.x + squares.y + squares.z)) * bitcast<Real>(scale);
    return State(count, anchor, a.offset + step * share.y, spread);
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    let freedom = state.count - real_of(correction_bits());
    let is_defined = min(state.count, freedom) > 0.0;
    let growth = state.count / freedom;
{% if "seed" in formats.targets %}
    let grad = {{ "decode_grad(side.grad)" if "grad" in formats.sides else "Real(1.0)" }};
    let slope = grad / freedom * {{ "(1.0 / sqrt(growth))" if reducer.name == "std" else "(8.0 * state.spread)" }};
    let line = vec4(state.spread, state.anchor, slope, -slope * (state.offset / state.spread));
    let seed = select(line, vec4(1.0, 0.0, not_a_number(), not_a_number()), is_nan(state.spread));
    let passes = is_defined & (size_bits(grad) != Bits(0)) & (size_bits(state.spread) >> DIGITS != Bits(0));
    return as_result(to_carry(from_vector(select(vec4(LARGEST, 0.0, 0.0, 0.0), seed, passes))));
{% else %}
    // The square comes last, since on its own it may be a denormal, which is flushed.
    let deviation = 4.0 * state.spread;
    let value = {{ "deviation * sqrt(growth)" if reducer.name == "std" else "deviation * rounded(deviation * growth)" }};
    return Result(encode_y(select(not_a_number(), value, is_defined)));
{% endif %}
}
