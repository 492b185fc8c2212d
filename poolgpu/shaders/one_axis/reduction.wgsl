// reduction: a thread loops over the sources of SLOTS results that lie side by side, and so have the
// same window along the one pooled axis. The windows may lie anywhere.
// Long windows go in levels. Earlier passes reduce the cells in blocks, and those in longer blocks. A
// level reads only the two ends of a window that the next longer blocks do not cover, and finds the
// rest in `core`, which the level of those blocks made.
{% include "parts/reducer.wgsl" %}
{% include "parts/one_axis.wgsl" %}

const SLOTS = {{ group if is_across else rows }};

{% if words %}
// The sources are neighbours in a row, and are loaded as whole words. SLOTS is 1.
const PER_WORD = {{ words }};

{% include "parts/stream.wgsl" %}
{% elif is_across %}
{{ cells.loader("load_slots", range(group), group) }}
{% else %}
// The slots are one column of neighbouring rows.
fn load_slots(first_row: Coord, at: Coord, divisor: Real) -> array<State, SLOTS> {
    var states: array<State, SLOTS>;
    @unroll for (var slot = 0; slot < SLOTS; slot++) {
        let row = Coord(first_row.at + slot, first_row.inside, first_row.is_constant);
        states[slot] = load(load_cell(row.at, at.at), row, at, divisor);
    }
    return states;
}
{% endif %}

// Combines the sources of `run` into `before`.
fn accumulate(before: array<State, SLOTS>, run: Run) -> array<State, SLOTS> {
{% if words %}
    return array(streamed(before[0], unchecked(outer), run, u.block, u.axes[0].index_stride));
{% else %}
    var states = before;
    let index_stride = u.axes[0].index_stride;
    for (var n = 0; n < run.count; n++) {
        let position = run.first + n * u.axes[0].step;
        let place = {{ "locate(u.axes[0], position)" if padded else "unchecked(position)" }};
        let at = {{ "column" if is_across else "column_at(place)" }};
        let sources = load_slots(row_at(u.length, place), at, source_divisor0(position));
        @unroll for (var slot = 0; slot < SLOTS; slot++) {
            states[slot] = combine(states[slot], at_tap(sources[slot], (run.tap + n * u.block) * index_stride));
        }
    }
    return states;
{% endif %}
}

// Combines this level's part of `run` into `before`. A source stands for a block of `u.block` cells,
// and `u.fan` blocks make one of the next level. `core` is read at `row`, from column `start`.
fn accumulate_level(before: array<State, SLOTS>, run: Run, row: i32, start: i32) -> array<State, SLOTS> {
    // Blocks are counted within the window's residue class, from the low end of the axis.
    let axis = u.axes[0];
    let first = divide(run.first - axis.low, axis.step).x;
    let residue = u.origin + run.first - axis.low - first * axis.step;
    let low = ceil_div(first, u.block);
    let high = select(low, divide(first + run.count, u.block).x, run.count > 0);
{% if "core" in formats.sides %}
    let core_low = min(ceil_div(low, u.fan) * u.fan, high);
    let core_high = max(divide(high, u.fan).x * u.fan, core_low);
    var states = before;
    // A loop over the two ends compiles `accumulate` once.
    for (var end = 0; end < 2; end++) {
        let bounds = select(vec2(low, core_low), vec2(core_high, high), end == 1);
        let tap = run.tap + bounds.x * u.block - first;
        states = accumulate(states, Run(residue + bounds.x * axis.step, max(bounds.y - bounds.x, 0), tap));
        if end == 0 {
            @unroll for (var slot = 0; slot < SLOTS; slot++) {
                states[slot] = combine(states[slot], from_carry(core_at(row, start + slot)));
            }
        }
    }
    return states;
{% else %}
    let tap = run.tap + low * u.block - first;
    return accumulate(before, Run(residue + low * axis.step, max(high - low, 0), tap));
{% endif %}
}

// The states of the results at `place` along the pooled axis.
fn reduced(place: i32) -> array<State, SLOTS> {
    let row = target_row(place);
    let start = target_column(place);
    let run = {{ "cover0" if transposed else "window0" }}(place, target_plane(row, start));
    return {{ "accumulate_level(identities(), run, row, start)" if is_level else "accumulate(identities(), run)" }};
}

{% if is_across %}
// The slots are neighbouring columns.
fn run_thread() {
    find_columns();
    let place = next_coord(u.axes[0].writes);
    outer = i32(thread_number);
    store_group(reduced(place), target_row(place), column, target_divisor0(place));
}
{% elif rows > 1 %}
// The slots are neighbouring rows. Each `u.rows_alike` rows have the same windows.
fn run_thread() {
    let place = next_coord(u.width);
    let first = next_coord((u.rows_alike + SLOTS - 1) / SLOTS) * SLOTS;
    outer = i32(thread_number) * u.rows_alike + first;
    let states = reduced(place);
    let divisor = target_divisor0(place);
    @unroll for (var slot = 0; slot < SLOTS; slot++) {
        if first + slot < u.rows_alike {
            let row = outer + slot;
            store_results(array(finalize(states[slot], load_side_inputs(row, place), row, place, divisor)), row, place);
        }
    }
}
{% else %}
// There is one slot.
fn result_at(row: i32, at: i32) -> Result {
    let places = places_of(row, at);
    outer = places[RANK];
    middle = places[1];
    column = at;
    return finalize(reduced(places[0])[0], load_side_inputs(row, at), row, at, target_divisor0(places[0]));
}

{% include "parts/each.wgsl" %}
{% endif %}
