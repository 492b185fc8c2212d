// How many cells a mask keeps.
alias State = u32;

fn identity() -> State {
    return 0u;
}

fn combine(a: State, b: State) -> State {
    return a + b;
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

fn suspend(state: State) -> Carry {
    return state;
}

fn resume(carry: Carry) -> State {
    return carry;
}
