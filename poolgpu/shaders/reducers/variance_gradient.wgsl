// The gradient of a variance: each window gives its cells a line, and a cell adds up its windows'.
{% include "reducers/parts/floats.wgsl" %}

// The line `slope * (cell / 4 - anchor) / spread + offset`. The spread of no window is LARGEST.
struct State {
    spread: Real,
    anchor: Real,
    slope: Real,
    offset: Real,
}

{% set state_fields = ("spread", "anchor", "slope", "offset") %}
{% include "reducers/parts/float_fields.wgsl" %}

fn identity() -> State {
    return State(LARGEST, 0.0, 0.0, 0.0);
}

fn value_at(line: State, quarter: Real) -> Real {
    return line.slope * rounded(rounded(quarter - line.anchor) / line.spread) + line.offset;
}

// The sum takes the anchor of the narrower window, whose steeper line would magnify any rounding.
fn combine(a: State, b: State) -> State {
    let is_a = a.spread <= b.spread;
    let near = from_vector(select(as_vector(b), as_vector(a), is_a));
    let far = from_vector(select(as_vector(a), as_vector(b), is_a));
    let slope = near.slope + far.slope * rounded(near.spread / far.spread);
    return State(near.spread, near.anchor, slope, near.offset + value_at(far, near.anchor));
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    let slope = value_at(state, decode_x(side.x) * 0.25);
    return Result(encode_y(select(Real(0.0), slope, state.spread < LARGEST)));
}
