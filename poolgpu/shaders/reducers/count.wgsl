// How many cells a mask keeps.
alias State = u32;

fn identity() -> State {
    return 0u;
}

fn only(state: State, keep: bool) -> State {
    return select(0u, state, keep);
}

fn combine(a: State, b: State) -> State {
    return a + b;
}

fn at_tap(state: State, tap: i32) -> State {
    return state;
}

fn padding(plane: i32) -> State {
    return u32(u.padding_cells);
}

fn enter(cell: Cell, plane: i32) -> State {
    return 1u;
}

fn finish(state: State, side: Side, plane: i32) -> Result {
    return Result(state);
}

fn suspend(state: State) -> u32 {
    return state;
}

fn resume(carry: u32) -> State {
    return carry;
}
