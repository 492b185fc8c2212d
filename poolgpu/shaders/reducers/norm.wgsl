// Lp and GeM: a root of a sum of powers.
{% include "parts/doubles.wgsl" if doubles else "parts/wide.wgsl" %}

fn padding(plane: i32) -> State {
    return times(inner_power(real_of(padding_bits()), plane), wide(Real(u.padding_cells)));
}

fn from_cell(cell: Cell, plane: i32) -> State {
    return inner_power(decode_x(cell.x), plane);
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    let sum = {{ "divided(state, Real(max(side.counts, 1u)))" if "counts" in formats.sides else "state" }};
    let norm = masked(root(averaged(sum), plane), !is_empty(state));
    return Result(encode_y(narrowed(norm)));
}
