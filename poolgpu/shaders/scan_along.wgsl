// A scan's loads and stores where a block's cells are neighbours in a row, and move as whole words.
{% import "parts/cells.wgsl" as cells with context %}
const LANES = 1;

{{ cells.loader("head_cells", range(scan.sources), scan.sources, scan.head.phase, checked=true) }}
{{ cells.loader("tail_cells", range(scan.sources), scan.sources, scan.tail.phase, checked=true) }}
fn load_head(origin: i32) {
    loaded[0] = head_cells(anywhere(outer), origin, 1.0);
}

fn load_tail(origin: i32) {
    loaded[0] = tail_cells(anywhere(outer), origin, 1.0);
}

fn store_windows(first: i32) {
    store_group(windows[0], outer, first, 1.0);
}
