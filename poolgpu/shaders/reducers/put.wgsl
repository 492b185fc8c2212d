// The backward of max, min and median: a window's value goes to the cell that won it.
struct State {
    value: Real,
    winner: u32,
}

fn identity() -> State {
    return State();
}

fn masked(state: State, keep: bool) -> State {
    return State(select(Real(0.0), state.value, keep), state.winner);
}

fn combine(a: State, b: State) -> State {
    return State(a.value + b.value, 0u);
}

fn at_tap(state: State, tap: i32) -> State {
    return masked(state, state.winner == u32(tap));
}

fn from_cell(cell: Cell, plane: i32) -> State {
    return State(decode_x(cell.x), select(cell.winners, 0xffffffffu, cell.winners == NO_WINNER));
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    return Result(encode_y(state.value));
}

// The winner is stored plus one, so that a cleared buffer holds none.
fn to_carry(state: State) -> Carry {
    return Carry(to_raw(state.value), state.winner + 1u{{ ", 0u" if is_double }});
}

fn from_carry(carry: Carry) -> State {
    return State({{ "from_raw(carry.xy), carry.z" if is_double else "from_raw(carry.x), carry.y" }} - 1u);
}
