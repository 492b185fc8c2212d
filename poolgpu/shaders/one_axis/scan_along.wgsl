// A scan's loads and stores where a block's cells are neighbours in a row, and move as whole words.
const SLOTS = 1;

{# A block's first source lies `phase` past the start of a word. #}
{% for block, phase in phases %}
{{ cells.loader(block ~ "_cells", range(block_sources), block_sources, phase, checked=true) }}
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
