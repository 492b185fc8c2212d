// Max and min: the best key, with its cell's bits and its tap.
{% include "parts/keys.wgsl" %}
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

fn only(state: State, keep: bool) -> State {
    return State(select(LOWEST, state.key, keep), state.raw, state.tap, select(0u, state.has_cell, keep));
}

fn combine(a: State, b: State) -> State {
{% if is_flagged %}
    let wins = is_above(b.key, a.key) | is_empty(a);
{% elif format.kind != "float" %}
    let wins = is_above(b.key, a.key);
{% elif format.bits == 64 %}
    // The first of equals wins, but the last NaN.
    let wins = is_above(b.key, a.key) | is_above(b.key, BELOW_HIGHEST);
{% else %}
    // The first of equals wins, but the last NaN.
    let wins = b.key > min(a.key, BELOW_HIGHEST);
{% endif %}
    return State(
        {{ "select(a.key, b.key, wins)" if format.bits == 64 else "max(a.key, b.key)" }},
        select(a.raw, b.raw, wins),
        select(a.tap, b.tap, wins),
        a.has_cell | b.has_cell,
    );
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

{% if "x" in formats.sources %}
fn enter(cell: Cell, plane: i32) -> State {
    return state_of(cell.x);
}

{% endif %}
{% if "y" in formats.targets %}
fn finish(state: State, side: Side, plane: i32) -> Result {
    return result_of(state.raw, state.tap, is_empty(state));
}

{% endif %}
{% if arithmetic.winners %}
{% set carry = "vec4<u32>" if format.bits == 64 else "vec2<u32>" %}
fn suspend(state: State) -> {{ carry }} {
    let tap = u32(select(state.tap, -1, is_empty(state)));
    return {{ "vec4(state.raw, tap, 0u)" if format.bits == 64 else "vec2(state.raw, tap)" }};
}

fn resume(carry: {{ carry }}) -> State {
    let tap = i32(carry.{{ "z" if format.bits == 64 else "y" }});
    return only(at_tap(state_of(carry.{{ "xy" if format.bits == 64 else "x" }}), tap), tap >= 0);
}
{% else %}
// Without winners, no cell is as good as the worst one.
fn suspend(state: State) -> Raw {
    return select(state.raw, EMPTY, is_empty(state));
}

fn resume(carry: Raw) -> State {
    return state_of(carry);
}
{% endif %}
