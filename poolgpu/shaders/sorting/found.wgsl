// What sorted-tiles knows of each window.
const PICKS = {{ 1 + arithmetic.blends }};

// The tap that the window picks, or -1.
fn found_tap(row: i32, column: i32, pick: i32) -> i32 {
    return i32(found_at(row, column * PICKS + pick));
}

// `u.taps` is 0 unless the window has a footprint.
fn cells_in(row: i32, column: i32) -> i32 {
{% if "counts" in formats.extras %}
    return i32(counts_at(row, column));
{% else %}
    let places = places_of(row, column);
    var count = 1;
{% for a in range(rank) %}
    count *= window{{ a }}(places[{{ a }}], 0).count;
{% endfor %}
    return select(count, u.taps, u.taps > 0);
{% endif %}
}
