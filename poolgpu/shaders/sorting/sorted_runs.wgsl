// sorted-tiles, first: a thread loads RUN cells of a tile, and sorts them by insertion in its registers.
{% include "parts/reducer.wgsl" %}
{% include "sorting/entries.wgsl" %}
{% include "sorting/lines.wgsl" %}

const RUN = {{ run }};

fn run_thread() {
    let first = next_coord(u.length / RUN) * RUN;
    let tile = i32(thread_number);
    find_tile(tile);
    // Where the thread is in the tile. Past its last cell, `thread_number` is above 0.
    var places: array<i32, RANK>;
    thread_number = u32(first);
    @unroll for (var a = RANK - 1; a >= 0; a--) {
        places[a] = next_coord(lines[a].extent);
    }

    var sorted: array<Entry, RUN>;
    @unroll for (var i = 0; i < RUN; i++) {
        sorted[i] = BEYOND_ALL;
    }
    for (var n = 0; n < RUN; n++) {
        var cell: array<i32, RANK>;
        var offset = 0;
        @unroll for (var a = 0; a < RANK; a++) {
            cell[a] = lines[a].first * u.axes[a].stride - u.axes[a].begin + places[a] * u.axes[a].dilation;
            offset += places[a] * lines[a].pitch;
        }
        let state = state_at(outer, cell);
        let own = Entry(select({{ "~" if descends }}state.key, LOWEST, holds_nan(state)), offset);
        var moving = either(Entry(HIGHEST, ABSENT), own, state.counts & (thread_number == 0u));
        @unroll for (var i = 0; i < RUN; i++) {
            let held = sorted[i];
            let swaps = is_before(moving, held);
            sorted[i] = either(held, moving, swaps);
            moving = either(moving, held, swaps);
        }

        var carry = 1;
        @unroll for (var a = RANK - 1; a >= 0; a--) {
            places[a] += carry;
            carry = i32(places[a] == lines[a].extent);
            places[a] *= 1 - carry;
        }
        thread_number += u32(carry);
    }
    @unroll for (var i = 0; i < RUN; i++) {
        sorted_store(tile, first + i, as_word(sorted[i]));
    }
}
