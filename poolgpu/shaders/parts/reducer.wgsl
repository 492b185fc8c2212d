{# Joins a traversal, which finds cells and results, to a reducer, which does the arithmetic.

   A file in `reducers/` must define:

   identity() -> State               the state of no cells
   combine(earlier, later) -> State  the state of both. It must be associative and, unless the
                                     reducer picks a cell, commutative

   That is enough if a state is one `Real`, as a product's is. `reducers/parts/defaults.wgsl`
   supplies the following, and a file defines only those that it needs otherwise:

   State                             the type of a partial result
   from_value(value: Real) -> State  the state of one cell
   to_value(state) -> Real           a window's result, before any divisor
   masked(state, keep) -> State      `state` if `keep`, and otherwise one that acts as the identity
   to_carry(state) -> Carry          a state as it is stored between passes, in the width that
                                     `Reducer.state_values` gives. The default keeps its bits
   from_carry(carry) -> State        the reverse
   from_cell(cell, plane) -> State   replaces `from_value`, to see a `Cell`'s bits or other sources.
                                     For floats, a file that has it needs `padding` too
   to_result(state, side, plane)     replaces `to_value`, to make the whole `Result`
   padding(plane) -> State           the state of `u.padding_cells` cells of constant padding
   at_tap(state, tap) -> State       `state` moved `tap` places into its window, if places matter
   merge(a, b) -> State              `combine` for states whose cells interleave, if order matters
   pinned(state) -> State            `state`, hidden from a compiler that would regroup `combine`s

   Two have no default, and only averages and blur need them:

   divided(state, divisor) -> State  `state` over one axis's part of a divisor that varies
   weighted(state, weight) -> State  `state` times the weight of its tap

   These are inlined for each cell of an unrolled tile, so they should have no loop, `&&` or `||`. #}
{% include "parts/pass.wgsl" %}

{% include "parts/windows.wgsl" %}

{% include "parts/reals.wgsl" %}

alias Carry = {{ arithmetic.carry.raw }};

{% set reducer_source %}
{% include "reducers/" ~ arithmetic.shader ~ ".wgsl" %}
{% endset %}
{{ reducer_source }}
{% include "reducers/parts/defaults.wgsl" %}

{% for at in range(rank) %}
{% for end in ("source", "target") %}
// Axis {{ at }}'s part of the divisor, at this position of the {{ end }}.
fn {{ end }}_divisor{{ at }}(position: i32) -> Real {
{% if divided_ends[at] == end %}
    return Real(max({{ divisor_axes[at] }}_window(u.divisor_axes[{{ at }}], position, 0).count, 1));
{% else %}
    return 1.0;
{% endif %}
}

{% endfor %}
{% endfor %}
// The state of `cell`, which was read at `row` and `column`, with the mask and the padding applied.
fn load(cell: Cell, row: Coord, column: Coord, divisor: Real) -> State {
    let plane = plane_of(row.at, u.source_rows, column.at);
{% set carry = "Carry(cell.carry, cell.carry_high)" if "carry_high" in formats.sources else "cell.carry" %}
    var state = {{ "from_carry(%s)" % carry if "carry" in formats.sources else "from_cell(cell, plane)" }};
{% if "source" in divided_ends %}
    state = divided(state, divisor);
{% endif %}
    let inside = row.inside & column.inside;
    let counts = inside{{ " & (cell.mask != 0u)" if "mask" in formats.sources }};
{% if padded %}
    let is_constant = row.is_constant | column.is_constant;
    return combine(masked(state, counts & !is_constant), masked(padding(plane), inside & is_constant));
{% else %}
    return masked(state, counts);
{% endif %}
}

// The state of the source at `cell`, a position along each axis.
fn state_at(outer: i32, cell: array<i32, RANK>) -> State {
    var row = unchecked(outer);
    @unroll for (var a = 0; a < RANK - 1; a++) {
        row = flattened(row, u.axes[a].reads, locate(u.axes[a], cell[a]));
    }
    let column = locate(u.axes[RANK - 1], cell[RANK - 1]);
    return load(load_cell(row.at, column.at), row, column, {{ divisor_at("source", "cell", rank) }});
}

// These two are for a shader whose threads each keep SLOTS states side by side.
fn identities() -> array<State, SLOTS> {
    var states: array<State, SLOTS>;
    @unroll for (var s = 0; s < SLOTS; s++) {
        states[s] = identity();
    }
    return states;
}

fn combined(earlier: array<State, SLOTS>, later: array<State, SLOTS>) -> array<State, SLOTS> {
    var states = earlier;
    @unroll for (var s = 0; s < SLOTS; s++) {
        states[s] = combine(states[s], later[s]);
    }
    return states;
}

fn as_result(carry: Carry) -> Result {
    return Result({{ "carry.low, carry.high" if targets | length == 2 else "carry" }});
}

// What to store for a whole window's state.
fn finalize(whole: State, side: SideInputs, row: i32, column: i32, divisor: Real) -> Result {
    let state = {{ "divided(whole, divisor)" if "target" in divided_ends else "whole" }};
{% if "partial" in formats.targets %}
    return as_result(to_carry(state));
{% elif "mask" in formats.sides %}
    return to_result(masked(state, side.mask != 0u), side, target_plane(row, column));
{% else %}
    return to_result(state, side, target_plane(row, column));
{% endif %}
}

// Finalizes and stores GROUP neighbours from `column`, which is a multiple of GROUP. `divisor` is the
// other axes' part of the divisor.
fn store_group(states: array<State, GROUP>, row: i32, column: i32, divisor: Real) {
{% set statements, records = load_records("SideInputs", sides, "row", range(group), group) %}
    {{ statements }}
    let results = array(
{% for c in range(group) %}
{% set factor = " * target_divisor%d(column + %d)" % (last, c) if divisor_axes[-1] else "" %}
        finalize(states[{{ c }}], {{ records[c] }}, row, column + {{ c }}, divisor{{ factor }}),
{% endfor %}
    );
    store_results(results, row, column);
}
