// median-tile: the tile's traversal, with a sorting network for each window. Keys have 32 bits.
{% include "tile.wgsl" %}

const TAPS = {{ taps }};

fn picked_from(cells: array<State, TAPS>) -> State {
    var has_nan = false;
    var count = 0;
{% for c in range(taps) %}
    let cell{{ c }} = cells[{{ c }}];
    has_nan |= cell{{ c }}.counts & holds_nan(cell{{ c }});
    count += i32(cell{{ c }}.counts);
{% endfor %}

    // Of the cells that do not count, so many go first that the wanted one has a full window's rank.
    var before = {{ "0" if arithmetic.rank is none else "%d - rank_of(count)" % wanted.start }};
{% for c in range(taps) %}
    var key{{ c }} = select(select(HIGHEST, LOWEST, before > 0), cell{{ c }}.key, cell{{ c }}.counts);
    before -= i32(!cell{{ c }}.counts);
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
    let lower = first_holding(cells, select(found, HIGHEST, has_nan));
    return {{ "blended(lower, first_holding(cells, key%d), count)" % wanted[-1] if arithmetic.blends else "lower" }};
}

fn first_holding(cells: array<State, TAPS>, key: Key) -> State {
    var first = State();
    @unroll for (var c = TAPS - 1; c >= 0; c--) {
        first = if_holding(cells[c], key, first);
    }
    return first;
}

fn if_holding(cell: State, key: Key, other: State) -> State {
    let holds = cell.counts & (cell.key == key);
    let raw = select(other.raw, cell.raw, holds);
    return cell_state(key, raw, select(other.tap, cell.tap, holds), other.counts | holds);
}
