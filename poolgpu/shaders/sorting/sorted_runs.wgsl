// sorted-tiles, first: a thread loads RUN cells of a tile, and sorts them by insertion in its registers.
{% include "parts/reducer.wgsl" %}
{% include "sorting/entries.wgsl" %}
{% include "sorting/lines.wgsl" %}

const RUN = {{ run }};

fn run_thread() {
    let first = next_coord(u.length / RUN) * RUN;
    let tile = i32(thread_number);
    find_tile(tile);

    var sorted: array<Entry, RUN>;
    @unroll for (var i = 0; i < RUN; i++) {
        sorted[i] = BEYOND_ALL;
    }
    for (var n = 0; n < RUN; n++) {
        var cell: array<i32, RANK>;
        var offset = 0;
        thread_number = u32(first + n);
        @unroll for (var a = RANK - 1; a >= 0; a--) {
            var place = i32(thread_number);
            if a > 0 {
                place = next_coord(lines[a].extent);
            }
            cell[a] = lines[a].first * u.axes[a].stride - u.axes[a].begin + place * u.axes[a].dilation;
            offset += place * lines[a].pitch;
        }
        let state = state_at(outer, cell);
        let own = Entry(select({{ "~" if descends }}state.key, LOWEST, holds_nan(state)), offset);
        var moving = either(Entry(HIGHEST, ABSENT), own, state.counts & (i32(thread_number) < lines[0].extent));
        @unroll for (var i = 0; i < RUN; i++) {
            let held = sorted[i];
            let swaps = is_before(moving, held);
            sorted[i] = either(held, moving, swaps);
            moving = either(moving, held, swaps);
        }
    }
    @unroll for (var i = 0; i < RUN; i++) {
        sorted_store(tile, first + i, as_word(sorted[i]));
    }
}
