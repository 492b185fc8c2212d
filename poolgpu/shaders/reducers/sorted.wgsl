// The median has no partial results, so a state is one cell and the traversals rank the keys.
{% include "parts/keys.wgsl" %}

struct State {
    key: Key,
    raw: Raw,
    tap: i32,
    counts: bool,
}

fn masked(state: State, keep: bool) -> State {
    return State(state.key, state.raw, state.tap, state.counts & keep);
}

// Chooses between a cell and the padding in its place.
fn combine(a: State, b: State) -> State {
    let key = select(a.key, b.key, b.counts);
    return State(key, select(a.raw, b.raw, b.counts), 0, a.counts | b.counts);
}

fn at_tap(state: State, tap: i32) -> State {
    return State(state.key, state.raw, state.tap + tap, state.counts);
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    return result_of(state.raw, state.tap, !state.counts);
}

fn from_cell(cell: Cell, plane: i32) -> State {
    return State(key_of(cell.x), cell.x, 0, true);
}

fn padding(plane: i32) -> State {
    return State(key_of(padding_raw()), padding_raw(), 0, true);
}

fn is_nan(state: State) -> bool {
    return {{ "is_above(state.key, BELOW_HIGHEST)" if arithmetic.values.kind == "float" else "false" }};
}
