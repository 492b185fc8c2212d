// median-tile: the tile's traversal, with a sorting network for each window. Keys have 32 bits.
{% set terms = unroll.terms(patterns) %}
{% include "tile.wgsl" %}

fn median_of({% for c in range(terms) %}cell{{ c }}: State, {% endfor %}) -> State {
    // Cells that do not count go to either end in turn, which leaves the median in the middle.
    var filler = {{ "LOWEST" if terms % 2 else "~LOWEST" }};
    var has_nan = false;
{% for c in range(terms) %}
    var key{{ c }} = select(filler, cell{{ c }}.key, cell{{ c }}.counts);
    filler = select(~filler, filler, cell{{ c }}.counts);
    has_nan |= cell{{ c }}.counts & is_nan(cell{{ c }});
{% endfor %}

    var low: Key;
{% for a, b in unroll.median_network(terms) %}
    low = min(key{{ a }}, key{{ b }}); key{{ b }} = max(key{{ a }}, key{{ b }}); key{{ a }} = low;
{% endfor %}
    let median = select(key{{ (terms - 1) // 2 }}, HIGHEST, has_nan);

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
