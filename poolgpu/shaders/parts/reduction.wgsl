{# Joins a traversal, which finds cells and results, to a reducer, which does the arithmetic.

   A file in `reducers/` must define:

   identity() -> State           the state of no cells
   combine(earlier, later)       the state of both. It must be associative. Unless the reducer picks
                                 a cell, it must be commutative too

   That is enough if a state is one `Real`, as a product's is. `parts/defaults.wgsl` supplies the
   rest, and a file defines only those that it needs otherwise:

   State                         a partial result
   from_value(value: Real)       the state of one cell
   to_value(state) -> Real       a window's result, before any divisor
   only(state, keep)             `state` if `keep`, and otherwise one that acts as the identity
   suspend(state) -> Carry       a state as it is stored between passes, in as many words as
   resume(carry) -> State        `Reducer.state_values` says; and the way back
   enter(cell, plane) -> State   in place of `from_value`, to see a `Cell`'s bits and other sources
   finish(state, side, plane)    in place of `to_value`, to make the whole `Result`
   padding(plane) -> State       the state of `u.padding_cells` cells of constant padding
   at_tap(state, tap)            `state` moved `tap` places into its window, if places matter
   merge(a, b)                   `combine` for states whose cells interleave, if order matters
   pinned(state)                 `state`, hidden from a compiler that would regroup `combine`s

   One has no default, and only a reducer whose `Op` has a named divisor needs it:

   divided(state, count: Real)   `state` over one axis's part of the divisor

   These are inlined for each cell of an unrolled tile, so they should have no loop, `&&` or `||`. #}
{% include "parts/pass.wgsl" %}

{% include "parts/lines.wgsl" %}

{% include "parts/reals.wgsl" %}

alias Carry = {{ arithmetic.carry.raw }};

{% set reducer_source %}
{% include "reducers/" ~ arithmetic.shader ~ ".wgsl" %}
{% endset %}
{{ reducer_source }}
{% include "parts/defaults.wgsl" %}

{% for share in shares %}
{% set at = loop.index0 %}
{% for end in ("source", "target") %}
// Axis {{ at }}'s part of the divisor, at this position of the {{ end }}.
fn {{ end }}_count{{ at }}(position: i32) -> Real {
{% if share and share.end == end %}
    return Real(max({{ share.kind }}_window(u.shares[{{ at }}], position, 0).count, 1));
{% else %}
    return 1.0;
{% endif %}
}

{% endfor %}
{% endfor %}
{% set divided_ends = shares | select | map(attribute="end") | list %}
// The state of `cell`, which was read at `row` and `column`, with the mask and the padding applied.
fn admit(cell: Cell, row: Spot, column: Spot, count: Real) -> State {
    let plane = plane_of(row.at, u.source_rows, column.at);
    var state = {{ "resume(cell.carry)" if "carry" in formats.sources else "enter(cell, plane)" }};
{% if "source" in divided_ends %}
    state = divided(state, count);
{% endif %}
    let inside = row.inside & column.inside;
    let counts = inside{{ " & (cell.mask != 0u)" if "mask" in formats.sources }};
{% if padded %}
    let is_constant = row.is_constant | column.is_constant;
    return combine(only(state, counts & !is_constant), only(padding(plane), inside & is_constant));
{% else %}
    return only(state, counts);
{% endif %}
}

// What to store for a whole window's state.
fn conclude(whole: State, side: Side, row: i32, column: i32, count: Real) -> Result {
    let state = {{ "divided(whole, count)" if "target" in divided_ends else "whole" }};
{% if "partial" in formats.targets %}
    return Result(suspend(state));
{% elif "mask" in formats.sides %}
    return finish(only(state, side.mask != 0u), side, target_plane(row, column));
{% else %}
    return finish(state, side, target_plane(row, column));
{% endif %}
}

// Finalizes and stores GROUP neighbours from `column`, which is a multiple of GROUP. `count` is the
// other axes' part of the divisor.
fn store_group(states: array<State, GROUP>, row: i32, column: i32, count: Real) {
{% set loads = unroll.load_records("Side", sides, "row", range(group), group) %}
    {{ loads.statements }}
    let results = array(
{% for c in range(group) %}
{% set factor = " * target_count%d(column + %d)" % (kinds | length - 1, c) if shares[-1] else "" %}
        conclude(states[{{ c }}], {{ loads.records[c] }}, row, column + {{ c }}, count{{ factor }}),
{% endfor %}
    );
    store_results(results, row, column);
}
