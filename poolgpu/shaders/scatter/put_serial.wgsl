// put-serial: a thread adds each window's value to its winner, in order, for a segment of one
// plane's first axis. It assumes nothing about where winners lie. The target starts cleared.
{% include "parts/reducer.wgsl" %}

fn run_thread() {
    let channel = next_coord(u.channels);
    let low = next_coord(u.segments) * u.length;
    let high = min(low + u.length, u.axes[0].size);
    let outer = i32(thread_number);
    let last = dense_cover(u.axes[0], high - 1, 0);
    let start = dense_cover(u.axes[0], low, 0).first * u.inner_windows + u.first;
    let end = min(last.first + last.count, u.axes[0].out) * u.inner_windows;
    for (var n = start; n < min(end, start + u.turns); n++) {
        thread_number = u32(n * u.channels + channel);
        var window: array<i32, RANK>;
        var places: array<i32, RANK + 1>;
        @unroll for (var a = RANK - 1; a >= 0; a--) {
            window[a] = next_coord(u.axes[a].reads);
            places[a] = window[a];
        }
        let state = state_at(outer, window);
        let cell = winner_cell(state.winner, places, 0);
        var is_own = (state.winner != 0xffffffffu) & (cell[0] >= low) & (cell[0] < high);
        @unroll for (var a = 0; a < RANK; a++) {
            is_own &= u32(cell[a]) < u32(u.axes[a].size);
        }
        var row = outer;
        @unroll for (var a = 0; a < RANK - 1; a++) {
            row = row * u.axes[a].size + cell[a];
        }
        if is_own {
            let sum = encode_y(decode_y(y_at(row, cell[RANK - 1])) + state.value);
            y_store(row, cell[RANK - 1], {{ targets[0].word(["sum"]) }});
        }
    }
}
