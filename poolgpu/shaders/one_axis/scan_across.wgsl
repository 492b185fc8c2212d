// A scan's loads and stores where a block's cells lie apart: in different rows, or a dilation apart
// in one row. In one row, GROUP is 1.
{% set is_one_row = rank == 1 %}
const SLOTS = GROUP;

{{ cells.loader("load_slots", range(group), group, checked=is_one_row) }}
fn load_source(position: i32) -> array<State, SLOTS> {
{% if is_one_row %}
    return load_slots(unchecked(outer), position, 1.0);
{% else %}
    let row = row_at(u.axes[0].reads, locate(u.axes[0], position));
    return load_slots(row, column, source_divisor0(position));
{% endif %}
}

{% for block in ("head", "tail") %}
fn load_{{ block }}(origin: i32, first_tap: i32) {
    @unroll for (var i = 0; i < SOURCES; i++) {
        let states = load_source(origin + i * dilation);
        @unroll for (var slot = 0; slot < SLOTS; slot++) {
            {{ block }}[slot][i] = with_tap(states[slot], first_tap, i);
        }
    }
}

{% endfor %}
fn store_windows(first: i32) {
    var states: array<State, SLOTS>;
    @unroll for (var w = 0; w < RESULTS; w++) {
        let place = first + w * dilation;
        if place < u.axes[0].writes {
            @unroll for (var slot = 0; slot < SLOTS; slot++) {
                states[slot] = windows[slot][w];
            }
            let divisor = {{ "Real(1.0)" if is_one_row else "target_divisor0(place)" }};
            store_group(states, target_row(place), target_column(place), divisor);
        }
    }
}
