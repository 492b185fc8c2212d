// The tangent of a variance: the sum of a source `a` times the line that is the window's slope, which
// comes in a side. `variance_gradient.wgsl` describes that line.
{% include "reducers/parts/floats.wgsl" %}

// Cells are quartered, so that no difference overflows.
struct State {
    least: Real,
    greatest: Real,
    total: Real,
    // The same sum with each term times its cell's place, from 0 at the least to 1 at the greatest.
    moment: Real,
}

{% set state_fields = ("least", "greatest", "total", "moment") %}
{% include "reducers/parts/float_fields.wgsl" %}

fn identity() -> State {
    return State(LARGEST / 2.0, -LARGEST / 2.0, 0.0, 0.0);
}

// A cell that is not finite has made its windows' lines NaN.
fn from_cell(cell: Cell, plane: i32) -> State {
    let value = decode_x(cell.x);
    let quarter = select(Real(0.0), value * 0.25, is_finite(value));
    return State(quarter, quarter, decode_a(cell.a), 0.0);
}

fn padding(plane: i32) -> State {
    return identity();
}

fn combine(a: State, b: State) -> State {
    let least = min(a.least, b.least);
    let greatest = max(a.greatest, b.greatest);
    let width = vec4(max(greatest - least, two_to(Real(1 - BIAS))));
    let lengths = vec4(a.least - least, a.greatest - a.least, b.least - least, b.greatest - b.least);
    // Only the identity's lengths are out of range.
    let shares = clamp(lengths, vec4(Real(0.0)), width) / width;
    return State(least, greatest, a.total + b.total, dot(shares, vec4(a.total, a.moment, b.total, b.moment)));
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    let line = as_vector(from_carry(slopes_of(side)));
    let spread = line.x;
    let at_least = line.z * rounded(rounded(state.least - line.y) / spread) + line.w;
    let rise = line.z * rounded((state.greatest - state.least) / spread);
    let tangent = at_least * state.total + rise * state.moment;
    return Result(encode_y(select(Real(0.0), tangent, spread < LARGEST)));
}
