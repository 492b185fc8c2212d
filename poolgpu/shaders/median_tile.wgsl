// median-tile: the tile's traversal, with a sorting network for each window, or for a large one a
// search for the median's bits. Keys have 32 bits.
{% set terms = unroll.terms(patterns) %}
{% include "tile.wgsl" %}

fn median_of(cells: array<State, {{ terms }}>) -> State {
    var has_nan = false;
{% for c in range(terms) %}
    let cell{{ c }} = cells[{{ c }}];
    has_nan |= cell{{ c }}.counts & is_nan(cell{{ c }});
{% endfor %}
{% if searches %}
    // A cell that does not count lies below no key. Were that a constant, LLVM would move the
    // choice into the loop, and make it four times as long.
    let filler = HIGHEST + u.zero;
    var count = 0;
{% for c in range(terms) %}
    let key{{ c }} = select(filler, cell{{ c }}.key, cell{{ c }}.counts);
    count += i32(cell{{ c }}.counts);
{% endfor %}

    // The median is the highest key that has no more cells below it than its rank.
    let rank = max(count - 1, 0) >> 1u;
    var found = ~HIGHEST;
    for (var bit = SIGN; bit != 0u; bit >>= 1u) {
        let trial = found + i32(bit);
        var below = 0;
{% for c in range(terms) %}
        below += i32(key{{ c }} < trial);
{% endfor %}
        found = select(found, trial, below <= rank);
    }
    let median = select(found, HIGHEST, has_nan);
{% else %}
    // Cells that do not count go to either end in turn, which leaves the median in the middle.
    var filler = {{ "LOWEST" if terms % 2 else "~LOWEST" }};
{% for c in range(terms) %}
    var key{{ c }} = select(filler, cell{{ c }}.key, cell{{ c }}.counts);
    filler = select(~filler, filler, cell{{ c }}.counts);
{% endfor %}

    var low: Key;
{% for a, b in unroll.median_network(terms) %}
    low = min(key{{ a }}, key{{ b }}); key{{ b }} = max(key{{ a }}, key{{ b }}); key{{ a }} = low;
{% endfor %}
    let median = select(key{{ (terms - 1) // 2 }}, HIGHEST, has_nan);
{% endif %}

    var first = State();
{% for c in range(terms) | reverse %}
    first = if_median(cell{{ c }}, median, first);
{% endfor %}
    return first;
}

fn if_median(cell: State, median: Key, other: State) -> State {
    let holds = cell.counts & (cell.key == median);
    let raw = select(other.raw, cell.raw, holds);
    return State(median, raw, select(other.tap, cell.tap, holds), other.counts | holds);
}
