// How many cells a mask keeps or, given a number `least`, whether that is enough.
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

fn from_cell(cell: Cell, plane: i32) -> State {
    return 1u;
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    return Result({{ "u32(state >= least_bits().x)" if "least" in numbers else "state" }});
}
