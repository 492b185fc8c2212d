// median-tile: a thread makes a block of results as in `tile.wgsl`, each with a sorting network.
// It assumes keys of 32 bits.
{% include "tiles/tile.wgsl" %}

{% set is_flagged = arithmetic.values.kind != "float" and arithmetic.values.bits == 32 %}
const TAPS = {{ taps }};

// 1 for a cell that counts, and else 0. It reads the key where it can, since the flags of a whole tile
// would overfill an AMD GPU's scalar registers. Only 32-bit integers use LOWEST for a cell that counts.
fn presence(cell: State) -> i32 {
    return {{ "i32(cell.counts)" if is_flagged else "i32(min(u32(cell.key ^ LOWEST), 1u))" }};
}

fn picked_from(cells: array<State, TAPS>) -> State {
    var greatest = LOWEST;
    var count = 0;
{% for c in range(taps) %}
    let cell{{ c }} = cells[{{ c }}];
    greatest = max(greatest, cell{{ c }}.key);
    count += presence(cell{{ c }});
{% endfor %}
    let has_nan = holds_nan(cell_state(greatest, 0u, 0, true));

    // The network finds a fixed rank. So of the cells that do not count, just enough sort first to move
    // the wanted cell to that rank. The others sort last, since LOWEST less 1 wraps to the greatest i32.
    var before = {{ "0" if arithmetic.rank is none else "%d - rank_of(count)" % wanted.start }};
{% for c in range(taps) %}
    before -= 1 - presence(cell{{ c }});
    var key{{ c }} = cell{{ c }}.key + ((before >> 31u) & (presence(cell{{ c }}) - 1));
{% endfor %}

    var low: Key;
{% for a, b in selection_network(taps, wanted) %}
    low = min(key{{ a }}, key{{ b }}); key{{ b }} = max(key{{ a }}, key{{ b }}); key{{ a }} = low;
{% endfor %}

    var found = key{{ wanted.start }};
{% if arithmetic.rank is none %}
    // The mode ends the first of the longest runs of equal keys.
    var length = 0;
    var longest = 0;
{% for c in range(1, taps) %}
    length = select(0, length + 1, (key{{ c }} == key{{ c - 1 }}) & ({{ c }} < count));
    found = select(found, key{{ c }}, length > longest);
    longest = max(longest, length);
{% endfor %}
{% endif %}
    let lower = first_holding(cells, select(found, HIGHEST, has_nan), count);
    return {{ "blended(lower, first_holding(cells, key%d, count), count)" % wanted[-1] if arithmetic.blends else "lower" }};
}

fn first_holding(cells: array<State, TAPS>, key: Key, count: i32) -> State {
    var first = cell_state(key, 0u, 0, count > 0);
    @unroll for (var c = TAPS - 1; c >= 0; c--) {
        let holds = {{ "cells[c].counts & " if is_flagged }}(cells[c].key == key);
        first = cell_state(key, select(first.raw, cells[c].raw, holds), select(first.tap, cells[c].tap, holds), first.counts);
    }
    return first;
}
