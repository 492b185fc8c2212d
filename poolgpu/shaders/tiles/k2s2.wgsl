// k2s2-vec4: a thread makes GROUP results from two rows of vec4 loads, with no bounds checks.
// It assumes 2x2 windows with stride 2 and no padding, and rows that start on 128 bits.
{% import "parts/cells.wgsl" as cells with context %}
{% include "parts/reducer.wgsl" %}

{{ cells.loader("load_row", range(2 * group), 2 * group) }}
fn pair(a: State, b: State, index_stride: i32) -> State {
    return combine(a, at_tap(b, index_stride));
}

fn run_thread() {
    let column = next_columns();
    let row = i32(thread_number);
    let place = next_coord(u.axes[0].writes);
    let source_row = i32(thread_number) * u.axes[0].reads + 2 * place;
    let upper = load_row(unchecked(source_row), 2 * column, 1.0);
    let lower = load_row(unchecked(source_row + 1), 2 * column, 1.0);
    var states: array<State, GROUP>;
    @unroll for (var c = 0; c < GROUP; c++) {
        states[c] = pair(pair(upper[2 * c], upper[2 * c + 1], 1), pair(lower[2 * c], lower[2 * c + 1], 1), 2);
    }
    store_group(states, row, column, 1.0);
}
