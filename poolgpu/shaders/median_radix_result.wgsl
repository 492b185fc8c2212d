// median-radix, at the end: a thread copies its windows' medians from the taps that were found.
{% include "parts/reduction.wgsl" %}
{% include "parts/boxes.wgsl" %}
{% include "parts/winners.wgsl" %}
{% include "parts/tally.wgsl" %}

fn result_at(row: i32, column: i32) -> Result {
    let found = get_tally(row * u.width + column, FOUND);
    let tap = select(0x7fffffff - found, 0, found == 0);
    let places = places_of(row, column);
    let state = state_at(places[RANK], winner_cell(u32(tap), places, 0));
    return result_of(state.raw, tap, found == 0);
}

{% include "parts/each.wgsl" %}
