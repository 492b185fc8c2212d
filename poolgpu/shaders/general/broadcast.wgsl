// broadcast: a thread walks down GROUP neighbouring columns of the cells, which under channels_last are
// channels. It adds up the windows that cover them, and stores that sum in each row until they change.
// It assumes a transpose without dilation, and a reducer that does not look at taps.
{% include "parts/reducer.wgsl" %}
{% include "parts/odometer.wgsl" %}
{% set is_across = rank > general_rank %}

// The axis that the thread walks.
const WALKED = RANK - 2;
const SLOTS = GROUP;

var<private> outer: i32;
var<private> column: i32;

{% if is_across %}
{{ cells.loader("load_pixel", range(group), group) }}
{% endif %}
// What the window at `places` gives to each of the thread's columns.
fn shares_of(places: Digits) -> array<State, GROUP> {
    var row = outer;
    @unroll for (var a = 0; a < RANK - 1; a++) {
        row = row * u.axes[a].reads + places[a];
    }
    let divisor = {{ divisor_at("source", "places", general_rank) }};
{% if is_across %}
    return load_pixel(unchecked(row), column, divisor);
{% else %}
    let state = load(load_cell(row, places[LAST]), unchecked(row), unchecked(places[LAST]), divisor);
    // The window is not clipped to the row, since the columns beyond it are not stored.
    let run = unclipped_window(u.axes[LAST], places[LAST]);
    var states: array<State, GROUP>;
    @unroll for (var c = 0; c < GROUP; c++) {
        states[c] = masked(state, u32(column + c - run.first) < u32(run.count));
    }
    return states;
{% endif %}
}

// Adds up the box of `counts` windows from `first`.
fn sum_of(first: Digits, counts: Digits) -> array<State, GROUP> {
    var states = identities();
    if product(counts) > 0 {
        for (var at = Digits(); at[0] < counts[0]; at = advanced(at, 1, counts)) {
            states = combined(states, shares_of(first + at));
        }
    }
    return states;
}

// The first cell at which one of these `windows` has ended, or the next has begun, or else `end`.
fn next_change(axis: Axis, windows: Run, end: i32) -> i32 {
    let oldest = unclipped_window(axis, windows.first);
    let next = windows.first + windows.count;
    let begun = select(end, unclipped_window(axis, next).first, next < axis.out);
    return min(begun, select(end, oldest.first + oldest.count, windows.count > 0));
}

fn run_thread() {
    column = next_coord(u.blocks) * GROUP;
    var places = Digits();
    var first = Digits();
    var counts = Digits(1);
    places[WALKED] = next_coord(u.segments) * u.turns;
    @unroll for (var a = WALKED - 1; a >= 0; a--) {
        places[a] = next_coord(u.axes[a].size);
        let run = general_cover(u.axes[a], places[a], 0);
        first[a] = run.first;
        counts[a] = run.count;
    }
    outer = i32(thread_number);
    var row = outer;
    @unroll for (var a = 0; a < WALKED + 1; a++) {
        row = row * u.axes[a].size + places[a];
    }
{% if not is_across %}
    if u.axes[LAST].out > 1 {
        let last = general_cover(u.axes[LAST], min(column + GROUP, u.width) - 1, 0);
        first[LAST] = general_cover(u.axes[LAST], column, 0).first;
        counts[LAST] = max(min(last.first + last.count, u.axes[LAST].out) - first[LAST], 0);
    }
{% endif %}

    var place = places[WALKED];
    let end = min(place + u.turns, u.axes[WALKED].size);
    while place < end {
        var states: array<State, GROUP>;
        var rows = 1;
        if u.is_global == 1 {
            // Each row has one window, which holds it all. A thread fills `u.repeats` groups of it.
            let state = load(load_cell(row, 0), unchecked(row), unchecked(0), 1.0);
            @unroll for (var c = 0; c < GROUP; c++) {
                states[c] = state;
            }
        } else {
            let run = general_cover(u.axes[WALKED], place, 0);
            first[WALKED] = run.first;
            counts[WALKED] = run.count;
            states = sum_of(first, counts);
            rows = clamp(next_change(u.axes[WALKED], run, end), place + 1, end) - place;
        }
        place += rows;
        let end_row = row + rows;
        var repeat = 0;
        while row < end_row {
            store_group(states, row, column + repeat * u.blocks * GROUP, 1.0);
            repeat++;
            row += i32(repeat == u.repeats);
            repeat = select(repeat, 0, repeat == u.repeats);
        }
    }
}
