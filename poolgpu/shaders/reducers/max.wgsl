// Max and min: the best key, with its cell's bits and its tap.
{% include "reducers/parts/keys.wgsl" %}
{% set format = arithmetic.values %}
{# Wide integers use every key, so none is left to mean "no cell". #}
{% set is_flagged = format.kind != "float" and format.bits >= 32 %}

struct State {
    key: Key,
    raw: Raw,
    tap: i32,
    // No bool: Direct3D's FXC takes one that nested loops carry for a constant.
    has_cell: u32,
}

fn is_empty(state: State) -> bool {
    return {{ "state.has_cell == 0u" if is_flagged else "!is_above(state.key, LOWEST)" }};
}

fn identity() -> State {
    return State(LOWEST, EMPTY, 0, 0u);
}

fn masked(state: State, keep: bool) -> State {
    return State(select(LOWEST, state.key, keep), state.raw, state.tap, select(0u, state.has_cell, keep));
}

// Whether the later `b` replaces `a`. The first of equals wins, but the last NaN.
fn wins(b: State, a: State) -> bool {
{% if is_flagged %}
    return is_above(b.key, a.key) | is_empty(a);
{% elif format.kind != "float" %}
    return is_above(b.key, a.key);
{% elif format.bits == 64 %}
    return is_above(b.key, a.key) | is_above(b.key, BELOW_HIGHEST);
{% else %}
    return b.key > min(a.key, BELOW_HIGHEST);
{% endif %}
}

fn combine(a: State, b: State) -> State {
    let is_b = wins(b, a);
    let key = {{ "select(a.key, b.key, is_b)" if format.bits == 64 else "max(a.key, b.key)" }};
    return State(key, select(a.raw, b.raw, is_b), select(a.tap, b.tap, is_b), a.has_cell | b.has_cell);
}

fn merge(a: State, b: State) -> State {
    if b.tap < a.tap {
        return combine(b, a);
    }
    return combine(a, b);
}

fn at_tap(state: State, tap: i32) -> State {
    return State(state.key, state.raw, state.tap + tap, state.has_cell);
}

fn state_of(raw: Raw) -> State {
    return State(key_of(raw), raw, 0, 1u);
}

fn padding(plane: i32) -> State {
    return state_of(padding_raw());
}

fn from_cell(cell: Cell, plane: i32) -> State {
    return state_of(cell.x);
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    return result_of(state.raw, state.tap, is_empty(state));
}

{% if not arithmetic.winners %}
// Without winners, an empty state can be stored as the worst value.
fn to_carry(state: State) -> Carry {
    return select(state.raw, EMPTY, is_empty(state));
}

fn from_carry(carry: Carry) -> State {
    return state_of(carry);
}
{% else %}
// The cell's bits, and then its tap, which is -1 for an empty state.
fn to_carry(state: State) -> Carry {
    let tap = u32(select(state.tap, -1, is_empty(state)));
    return Carry(state.raw, tap{{ ", 0u" if format.bits == 64 }});
}

fn from_carry(carry: Carry) -> State {
{% set raw, tap = ("xy", "z") if format.bits == 64 else ("x", "y") %}
    let state = at_tap(state_of(carry.{{ raw }}), i32(carry.{{ tap }}));
    return masked(state, state.tap >= 0);
}
{% endif %}
