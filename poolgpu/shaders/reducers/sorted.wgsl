// A quantile or a mode has no partial results, so a state is one cell and the traversals rank the keys.
{% include "reducers/parts/keys.wgsl" %}
{% set blends = arithmetic.blends %}

struct State {
    key: Key,
    raw: Raw,
    tap: i32,
    counts: bool,
{% if blends %}
    // In a window's result alone: the next cell in sorted order, and its weight.
    upper_raw: Raw,
    upper_tap: i32,
    weight: Real,
{% endif %}
}

fn cell_state(key: Key, raw: Raw, tap: i32, counts: bool) -> State {
    return State(key, raw, tap, counts{{ ", raw, tap, 0.0" if blends }});
}

fn masked(state: State, keep: bool) -> State {
    return cell_state(select(LOWEST, state.key, keep), state.raw, state.tap, state.counts & keep);
}

// Chooses between a cell and the padding in its place.
fn combine(a: State, b: State) -> State {
    let key = select(a.key, b.key, b.counts);
    return cell_state(key, select(a.raw, b.raw, b.counts), 0, a.counts | b.counts);
}

fn at_tap(state: State, tap: i32) -> State {
    return cell_state(state.key, state.raw, state.tap + tap, state.counts);
}

fn from_cell(cell: Cell, plane: i32) -> State {
    return cell_state(key_of(cell.x), cell.x, 0, true);
}

fn padding(plane: i32) -> State {
    return cell_state(key_of(padding_raw()), padding_raw(), 0, true);
}

fn holds_nan(state: State) -> bool {
    return {{ "is_above(state.key, BELOW_HIGHEST)" if arithmetic.values.kind == "float" else "false" }};
}

// Where `sorting/rank_table.py` has the rank among so many cells.
fn rank_entry(count: i32) -> i32 {
    return max(count - u.fewest, 0) * {{ 1 + blends * arithmetic.real.bits // 32 }};
}

fn rank_of(count: i32) -> i32 {
    return {{ "i32(ranks_at(0, rank_entry(count)))" if "ranks" in formats.extras else "max(count - 1, 0) >> 1u" }};
}

{% if blends %}
{% include "reducers/parts/floats.wgsl" %}

fn weight_of(count: i32) -> Real {
    let at = rank_entry(count);
    return real_of(vec2(ranks_at(0, at + 1), {{ "ranks_at(0, at + 2)" if is_double else "0u" }}));
}

// The result of a window of `count` cells.
fn blended(lower: State, upper: State, count: i32) -> State {
    let weight = select(weight_of(count), Real(0.0), holds_nan(lower) | !lower.counts);
    return State(lower.key, lower.raw, lower.tap, lower.counts, upper.raw, upper.tap, weight);
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    let low = decode_y(state.raw);
    let high = decode_y(state.upper_raw);
    let gap = rounded(high - low);
    let apart = rounded(low * (1.0 - state.weight)) + rounded(high * state.weight);
    let between = select(apart, low + state.weight * gap, is_finite(gap));
    let has_upper = state.weight > 0.0;
    let raw = select(state.raw, encode_y(between), has_upper & (state.upper_tap != state.tap));
    let value = select(EMPTY, raw, state.counts);
{% if "winners" in formats.targets %}
    let lower = select(NO_WINNER, u32(state.tap), state.counts);
    return Result(value, lower, select(NO_WINNER, u32(state.upper_tap), has_upper), to_raw(state.weight));
{% else %}
    return Result(value);
{% endif %}
}
{% else %}
fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    return result_of(state.raw, state.tap, !state.counts);
}
{% endif %}
