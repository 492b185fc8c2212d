// broadcast, across rows: a thread walks down GROUP columns of the cells. It adds up the windows that
// cover a row only where they differ from those of the row before. It assumes the transpose of a
// linear reducer, along axis 0 without dilation.
{% import "parts/cells.wgsl" as cells with context %}
{% include "parts/reduction.wgsl" %}
{% include "parts/one_axis.wgsl" %}

{{ cells.loader("load_group", range(group), group) }}
fn sum_of(windows: Run) -> array<State, GROUP> {
    var states = identities();
    for (var window = windows.first; window < windows.first + windows.count; window++) {
        let row = row_at(u.axes[0].reads, unchecked(window));
        let values = load_group(row, column, source_divisor0(window));
        @unroll for (var c = 0; c < GROUP; c++) {
            states[c] = combine(states[c], values[c]);
        }
    }
    return states;
}

fn identities() -> array<State, GROUP> {
    var states: array<State, GROUP>;
    @unroll for (var c = 0; c < GROUP; c++) {
        states[c] = identity();
    }
    return states;
}

fn run_thread() {
    take_columns();
    let first = next_coord(u.segments) * u.steps;
    outer = i32(thread_number);
    var states = identities();
    var summed = vec2(0, 0);
    for (var place = first; place < min(first + u.steps, u.axes[0].size); place++) {
        let windows = cover0(place, 0);
        if any(vec2(windows.first, windows.count) != summed) {
            summed = vec2(windows.first, windows.count);
            states = sum_of(windows);
        }
        store_group(states, target_row(place), column, 1.0);
    }
}
