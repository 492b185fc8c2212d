// The end of median-radix and of sorted-tiles: a thread copies its windows' results from the taps that
// were found.
{% include "parts/reducer.wgsl" %}
{% include "sorting/tally.wgsl" if "tally" in formats.extras else "sorting/found.wgsl" %}

fn picked(row: i32, column: i32, pick: i32) -> State {
    let tap = found_tap(row, column, pick);
    let places = places_of(row, column);
    let state = state_at(places[RANK], winner_cell(u32(max(tap, 0)), places, 0));
    return cell_state(state.key, state.raw, tap, tap >= 0);
}

fn result_at(row: i32, column: i32) -> Result {
    var state = picked(row, column, 0);
{% if arithmetic.blends %}
    let count = cells_in(row, column);
    var upper = picked(row, column, 1);
{% if descends %}
    if (weight_of(count) > 0.0) & !holds_nan(state) {
        let lower = upper;
        upper = state;
        state = lower;
    }
{% endif %}
    state = blended(state, upper, count);
{% endif %}
    return to_result(state, SideInputs(), 0);
}

{% include "parts/each.wgsl" %}
