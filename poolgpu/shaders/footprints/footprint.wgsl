// footprint: a thread makes GROUP neighbouring results from their pieces, in row-major order, which
// keeps max's rule for ties. `footprint.py` explains the table. `core` holds what earlier passes made.
{% include "parts/reducer.wgsl" %}
{% include "footprints/table.wgsl" %}

// Pieces are summed so many at a time, which keeps the chains short.
const CHAIN = 96;
const SLOTS = GROUP;

fn run_thread() {
    let column = next_columns();
    let row = i32(thread_number);
    let places = places_of(row, column);
    var origin = places[RANK];
{% for a in range(rank) %}
    origin = origin * u.extent{{ a }} + places[{{ a }}] * u.stride{{ a }};
{% endfor %}

    var states: array<State, GROUP>;
    @unroll for (var c = 0; c < GROUP; c++) {
        states[c] = {{ "from_carry(core_at(row, column + c))" if "core" in formats.sides else "identity()" }};
    }
    for (var first = u.first; first < u.end; first += CHAIN) {
        var recent = identities();
        for (var piece = first; piece < min(first + CHAIN, u.end); piece++) {
            let at = origin + i32(pieces_at(0, 2 * piece));
            let tap = i32(pieces_at(0, 2 * piece + 1));
            @unroll for (var c = 0; c < GROUP; c++) {
                recent[c] = combine(recent[c], at_tap(entry(0, at + c * u.stride{{ last }}), tap));
            }
        }
        states = combined(states, recent);
    }
    store_group(states, row, column, 1.0);
}
