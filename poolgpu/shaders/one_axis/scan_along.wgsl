// A scan's loads and stores where a block's cells are neighbours in a row, and move as whole words.
{% import "parts/cells.wgsl" as cells with context %}
const SLOTS = 1;

{% for block, phase in (("head", scan.head.phase), ("tail", scan.tail.phase)) %}
{{ cells.loader(block ~ "_cells", range(scan.sources), scan.sources, phase, checked=true) }}
fn load_{{ block }}(origin: i32, first_tap: i32) {
    let states = {{ block }}_cells(unchecked(outer), origin, 1.0);
    @unroll for (var i = 0; i < SOURCES; i++) {
        {{ block }}[0][i] = with_tap(states[i], first_tap, i);
    }
}

{% endfor %}
fn store_windows(first: i32) {
    store_group(windows[0], outer, first, 1.0);
}
