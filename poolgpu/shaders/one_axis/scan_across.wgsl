// A scan's loads and stores where a block's cells lie apart: in different rows, or a dilation apart
// in one row. In one row, GROUP is 1.
{% import "parts/cells.wgsl" as cells with context %}
{% set is_one_row = kinds | length == 1 %}
const LANES = GROUP;

{{ cells.loader("load_lanes", range(group), group, checked=is_one_row) }}
fn load_source(position: i32) -> array<State, LANES> {
{% if is_one_row %}
    return load_lanes(unchecked(outer), position, 1.0);
{% else %}
    let row = row_at(u.axes[0].reads, locate(u.axes[0], position));
    return load_lanes(row, column, source_divisor0(position));
{% endif %}
}

{% for block in ("head", "tail") %}
fn load_{{ block }}(origin: i32, first_tap: i32) {
    @unroll for (var i = 0; i < SOURCES; i++) {
        let states = load_source(origin + i * dilation);
        @unroll for (var lane = 0; lane < LANES; lane++) {
            {{ block }}[lane][i] = with_tap(states[lane], first_tap, i);
        }
    }
}

{% endfor %}
fn store_windows(first: i32) {
    var states: array<State, LANES>;
    @unroll for (var w = 0; w < RESULTS; w++) {
        let place = first + w * dilation;
        if place < u.axes[0].writes {
            @unroll for (var lane = 0; lane < LANES; lane++) {
                states[lane] = windows[lane][w];
            }
            let divisor = {{ "Real(1.0)" if is_one_row else "target_divisor0(place)" }};
            store_group(states, target_row(place), target_column(place), divisor);
        }
    }
}
