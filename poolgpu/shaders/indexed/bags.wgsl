// bags: a thread reduces GROUP neighbouring columns of the rows that one bag lists, in their order.
// The tables `offsets`, `rows`, `weights` and `divisors` are the fields of `Bags` in Python. It
// assumes that no bag is longer than a sum's chain may be.
{% include "parts/reducer.wgsl" %}

const SLOTS = GROUP;

{{ cells.loader("load_row", range(group), group) }}
{% set is_weighted = "weights" in formats.tables and formats.tables.weights.kind == "float" %}
{% if is_weighted and reducer.picks_cell %}
// A weight of 0 stands for a sample outside the image, which is 0 whatever the cell holds.
fn weighted(state: State, weight: Real) -> State {
    let product = rounded(decode_x(state.raw) * weight);
    return state_of(encode_x(select(product, Real(0.0), weight == 0.0)));
}

{% endif %}
fn run_thread() {
    let column = next_columns();
    let bag = i32(thread_number);
    let first = i32(offsets_at(0, bag));
    let end = i32(offsets_at(0, bag + 1));
    var states = identities();
    for (var entry = first; entry < end; entry++) {
        // The source holds the rows from `first_row` on, or else one row for each entry.
        let row = i32(rows_at(0, entry));
        let held = select(row - u.first_row_low, entry, u.is_gathered_low == 1);
        var cells = load_row(unchecked(held), column, 1.0);
{% if is_weighted %}
        let weight = decode_weights(weights_at(0, entry));
        @unroll for (var c = 0; c < GROUP; c++) {
            cells[c] = weighted(cells[c], weight);
        }
{% endif %}
{% if "carry" not in formats.sources and (reducer.picks_cell or reducer.name == "put") %}
        // A winner is a cell's row. For the reducer `put`, `weights` holds the row of the bag's own cell.
        let tap = {{ "row" if reducer.picks_cell else "i32(weights_at(0, entry))" }};
        @unroll for (var c = 0; c < GROUP; c++) {
            cells[c] = at_tap(cells[c], tap);
        }
{% endif %}
        states = combined(states, cells);
    }
{% if "divisors" in formats.tables %}
    let divisor = divisors_at(0, bag);
    @unroll for (var c = 0; c < GROUP; c++) {
{% if arithmetic.values.kind == "float" %}
        states[c] = divided(states[c], decode_divisors(divisor));
{% else %}
        states[c] = quotient(states[c], divisor);
{% endif %}
    }
{% endif %}
    var results: array<Result, GROUP>;
    @unroll for (var c = 0; c < GROUP; c++) {
        results[c] = finalize(states[c], SideInputs(), bag, column + c, 1.0);
{% if "y" in formats.targets %}
        results[c].y = select(results[c].y, fill_bits(){{ ".x" if formats.targets.y.bits < 64 }}, first == end);
{% endif %}
    }
    store_results(results, bag, column);
}
