{# What a traversal includes. It finds cells and results; the reducer does the arithmetic, through:

   State                     a partial result
   identity()                that of no cells
   only(state, keep)         `state`, or one that acts as the identity
   combine(earlier, later)
   merge(a, b)               the same for interleaved cells; only max has its own
   at_tap(state, tap)        `state` moved `tap` places into its window
   divided(state, count)     needed only where lines have shares
   enter(cell, plane)        a source's state; `padding(plane)` is that of constant padding
   finish(state, side, plane)
   suspend(state), resume(carry)   to and from the format between passes #}
{% import "parts/arrays.wgsl" as arrays %}
{% include "parts/pass.wgsl" %}

{% include "parts/lines.wgsl" %}

{% include "parts/reals.wgsl" %}

{{ arrays.record("Cell", sources) }}
{{ arrays.record("Side", sides) }}
{{ arrays.record("Result", targets) }}
{% include "reducers/" ~ arithmetic.shader ~ ".wgsl" %}

{% if arithmetic.shader != "max" %}
fn merge(a: State, b: State) -> State {
    return combine(a, b);
}

{% endif %}
{% for share in shares %}
{% set at = loop.index0 %}
{% for end in ("source", "target") %}
// What line {{ at }} divides by at this position of the {{ end }}.
fn {{ end }}_count{{ at }}(position: i32) -> Real {
{% if share and share.end == end %}
    return Real(max({{ share.kind }}_window(u.shares[{{ at }}], position, 0).count, 1));
{% else %}
    return 1.0;
{% endif %}
}

{% endfor %}
{% endfor %}
{% set ends = shares | select | map(attribute="end") | list %}
// The state of the source `cell`, which was read at `row` and `column`.
fn admit(cell: Cell, row: Spot, column: Spot, count: Real) -> State {
    let plane = plane_of(row.at, u.source_rows, column.at);
    var state = {{ "resume(cell.carry)" if "carry" in formats.sources else "enter(cell, plane)" }};
{% if "source" in ends %}
    state = divided(state, count);
{% endif %}
    let inside = row.inside & column.inside;
    let counts = inside{{ " & (cell.mask != 0u)" if "mask" in formats.sources else "" }};
{% if padded %}
    let is_constant = row.is_constant | column.is_constant;
    return combine(only(state, counts & !is_constant), only(padding(plane), inside & is_constant));
{% else %}
    return only(state, counts);
{% endif %}
}

// What to store for a whole window's state.
fn conclude(whole: State, side: Side, row: i32, column: i32, count: Real) -> Result {
    let state = {{ "divided(whole, count)" if "target" in ends else "whole" }};
{% if "partial" in formats.targets %}
    return Result(suspend(state));
{% else %}
    let kept = {{ "only(state, side.mask != 0u)" if "mask" in formats.sides else "state" }};
    return finish(kept, side, target_plane(row, column));
{% endif %}
}
