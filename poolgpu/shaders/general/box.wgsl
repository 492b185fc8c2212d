// box: a thread loops over the *items* of one window in row-major order, and keeps a state for each of
// its SLOTS. Under channels_last, an item is a pixel and the slots are channels. Otherwise an item is a
// word and the slots are planes, or there is one plane whose long rows are read as streams.
// On a GPU, a *team* of neighbouring threads takes a window's items in turns, so that its loads
// coalesce. A huge window is cut into `u.parts`, each a run of items, which a second pass combines.
// It assumes that no axis is dilated, and that padding holds no cells.
{% include "parts/reducer.wgsl" %}
{% include "parts/odometer.wgsl" %}
{% set is_across = rank > general_rank %}

const SLOTS = {{ slots }};
const PER_WORD = {{ words }};

var<private> outer: i32;
var<private> channel: i32;
var<private> runs: array<Run, AXES>;

{% if is_across %}
{{ cells.loader("load_pixel", range(slots), slots) }}
{% else %}
{{ cells.tree_loader("load_word", words, words, checked=true) }}
{% if chunk %}
{% include "parts/stream.wgsl" %}
{% endif %}
{% endif %}

// Combines every `step`-th of `count` items in one row of the window, from the item `at`.
fn row_part(at: Digits, count: i32, step: i32) -> array<State, SLOTS> {
    var row = outer;
    var tap = 0;
    @unroll for (var a = 0; a < RANK - 1; a++) {
        row = row * u.axes[a].reads + runs[a].first + at[a];
        tap += (runs[a].tap + at[a]) * u.axes[a].index_stride;
    }
    let index_stride = u.axes[LAST].index_stride;
    var states = identities();
{% if is_across %}
    for (var n = 0; n < count; n += step) {
        let pixel = load_pixel(unchecked(row + n), channel, 1.0);
        @unroll for (var s = 0; s < SLOTS; s++) {
            states[s] = combine(states[s], at_tap(pixel[s], n * index_stride));
        }
    }
{% else %}
    let run = runs[LAST];
    let column = (run.first & -PER_WORD) + at[LAST] * PER_WORD;
    var n = 0;
{% if chunk %}
    if u.streams == 1 {
        let first = max(column, run.first);
        let end = min(column + count * PER_WORD, run.first + run.count);
        states[0] = streamed(states[0], unchecked(row), Run(first, end - first, run.tap + first - run.first), 1, index_stride);
        n = count;
    }
{% endif %}
    if n < count {
        for (; n < count; n += step) {
            @unroll for (var s = 0; s < SLOTS; s++) {
                states[s] = combine(states[s], load_word(unchecked(row + s * u.plane_rows), column + n * PER_WORD, run, 1, index_stride));
            }
        }
    }
{% endif %}
    @unroll for (var s = 0; s < SLOTS; s++) {
        states[s] = at_tap(states[s], tap);
    }
    return states;
}

// Combines every `step`-th of the window's items, from number `first` up to `most`.
fn reduced(first: i32, most: i32, step: i32) -> array<State, SLOTS> {
    var counts: Digits;
    @unroll for (var a = 0; a < AXES; a++) {
        counts[a] = runs[a].count;
    }
{% if not is_across %}
    let cells = counts[LAST] + (runs[LAST].first & (PER_WORD - 1));
    counts[LAST] = select(0, (cells + PER_WORD - 1) >> {{ words.bit_length() - 1 }}u, counts[LAST] > 0);
{% endif %}
    let end = min(most, product(counts));
    var states = identities();
    if first < end {
        var n = first;
        var at = digits_of(first, counts);
        while n < end {
            let count = min(min(end - n, counts[LAST] - at[LAST]), u.longest);
            states = combined(states, row_part(at, count, step));
{% if has_barriers %}
            n += (count + step - 1) & -step;
            at = digits_of(n, counts);
{% else %}
            n += count;
            at = advanced(at, count, counts);
{% endif %}
        }
    }
    return states;
}

{% if has_barriers %}
var<workgroup> team_states: array<State, WORKGROUP>;

// Member 0 gets the team's state. The others' are combined as a tree, always in the same order.
fn of_team(own: State, member: i32, local: u32) -> State {
    var state = own;
    for (var half = u.team / 2; half > 0; half /= 2) {
        team_states[local] = state;
        workgroupBarrier();
        if member < half {
            state = merge(state, team_states[local + u32(half * u.spread)]);
        }
        workgroupBarrier();
    }
    return state;
}

fn run_thread(has_work: bool, local: u32) {
    let neighbour = {{ "next_coord(u.spread)" if is_across else "0" }};
    let member = next_coord(u.team);
{% else %}
fn run_thread() {
    let has_work = true;
    let neighbour = 0;
    let member = 0;
{% endif %}
{% if is_across %}
    channel = (next_coord(u.blocks) * u.spread + neighbour) * SLOTS;
{% endif %}
    let part = {{ "next_coord(u.parts)" if "partial" in formats.targets else "0" }};
    var places: Digits;
    @unroll for (var a = LAST; a >= 0; a--) {
        places[a] = next_coord(u.axes[a].out);
        runs[a] = general_window(u.axes[a], places[a], 0);
    }
    outer = i32(thread_number) * u.planes;
    let first = part * u.part_items;
    var states = reduced(first + member, select(0, first + u.part_items, has_work), {{ "u.team" if has_barriers else 1 }});

    let divisor = {{ divisor_at("target", "places", general_rank) }};
    var row = outer;
    var result_rows = 1;
    @unroll for (var a = 0; a < LAST; a++) {
        row = row * u.axes[a].out + places[a];
        result_rows *= u.axes[a].out;
    }
    var column = places[LAST] * u.parts + part;
{% if is_across %}
    row = row * u.axes[LAST].out * u.parts + column;
    column = channel;
{% endif %}

    // A real loop compiles `finalize` once. States shift down the array, which keeps it in registers.
    for (var slot = 0; slot < {{ "SLOTS" if is_across else "u.planes" }}; slot++) {
        let state = {{ "of_team(states[0], member, local)" if has_barriers else "states[0]" }};
        if has_work & (member == 0) & ({{ "column < u.width" if is_across else "outer + slot < u.outer" }}) {
            store_result(finalize(state, load_side_inputs(row, column), row, column, divisor), row, column);
        }
        @unroll for (var s = 1; s < SLOTS; s++) {
            states[s - 1] = states[s];
        }
        {{ "column++" if is_across else "row += result_rows" }};
    }
}
