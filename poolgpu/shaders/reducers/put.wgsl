// The transpose of a choice: a window's value goes to the cell that won it.
struct State {
    value: Real,
    winner: u32,
}

fn identity() -> State {
    return State();
}

fn only(state: State, keep: bool) -> State {
    return State(select(Real(0.0), state.value, keep), state.winner);
}

fn combine(a: State, b: State) -> State {
    return State(a.value + b.value, 0u);
}

fn at_tap(state: State, tap: i32) -> State {
    return only(state, state.winner == u32(tap));
}

{% if "x" in formats.sources %}
fn enter(cell: Cell, plane: i32) -> State {
    let is_none = cell.winners == {{ hex(2 ** formats.sources.winners.bits - 1) }};
    return State(from_{{ formats.sources.x.name }}(cell.x), select(cell.winners, 0xffffffffu, is_none));
}

{% endif %}
{% if "y" in formats.targets %}
fn finish(state: State, side: Side, plane: i32) -> Result {
    return Result(to_{{ formats.targets.y.name }}(state.value));
}

{% endif %}
// The winner is stored plus one, so that a cleared buffer holds none.
{% if arithmetic.real.bits == 64 %}
fn suspend(state: State) -> vec4<u32> {
    return vec4(to_float64(state.value), state.winner + 1u, 0u);
}

fn resume(carry: vec4<u32>) -> State {
    return State(from_float64(carry.xy), carry.z - 1u);
}
{% else %}
fn suspend(state: State) -> vec2<u32> {
    return vec2(to_float32(state.value), state.winner + 1u);
}

fn resume(carry: vec2<u32>) -> State {
    return State(from_float32(carry.x), carry.y - 1u);
}
{% endif %}
