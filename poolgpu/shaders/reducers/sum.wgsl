// Sums and averages of floats, and their transposes.
fn identity() -> State {
    return 0.0;
}

fn combine(a: State, b: State) -> State {
    return a + b;
}

fn pinned(state: State) -> State {
    return rounded(state);
}

fn divided(state: State, divisor: Real) -> State {
    return state / divisor;
}

fn weighted(state: State, weight: Real) -> State {
    return rounded(state * weight); // Or a compiler may add first, and overflow.
}

fn padding(plane: i32) -> State {
    return real_of(padding_bits()) * Real(u.padding_cells);
}

{% if "counts" in formats.sources %}
// In the transpose of a masked average, each window's value comes with its own divisor.
fn from_cell(cell: Cell, plane: i32) -> State {
    return decode_x(cell.x) / Real(max(cell.counts, 1u));
}
{% endif %}
