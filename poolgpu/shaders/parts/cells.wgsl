{# Macros that define functions to load several cells at once. Every template has them as `cells`. #}

{# Defines `name(row, column, divisor)`, which gives the states at `offsets` from `column`. That must be
   `phase` past a multiple of `align`. Without `checked`, the caller knows that the columns exist, or
   that no stored result depends on them. `divisor` is the other axes' part of the divisor. #}
{% macro loader(name, offsets, align, phase=0, checked=false) %}
{% set statements, records = load_records("Cell", sources, "row.at", offsets, align, phase) %}
{# A padding mode may send a column anywhere, so then each cell is loaded on its own. #}
{% set is_mapped = checked and maps_columns %}
fn {{ name }}(row: Coord, column: i32, divisor: Real) -> array<State, {{ offsets | length }}> {
    {{ statements if not is_mapped }}
{% for c in offsets %}
{% set cell = "load_cell(row.at, at%d.at)" % c if is_mapped else records[loop.index0] %}
{% set factor = " * source_divisor%d(column + %d)" % (last, c) if divisor_axes[last] else "" %}
{% if checked %}
    let at{{ c }} = locate(u.axes[RANK - 1], column + {{ c }});
{% else %}
    let at{{ c }} = unchecked(column + {{ c }});
{% endif %}
    let state{{ c }} = load({{ cell }}, row, at{{ c }}, divisor{{ factor }});
{% endfor %}
    return array(state{{ offsets | join(", state") }});
}
{% endmacro %}

{# Defines `name(row, column, run, spacing, index_stride)`, which combines `count` neighbours from `column`
   as a tree. Their taps lie `spacing` apart. With `checked`, it leaves out those outside `run`. #}
{% macro tree_loader(name, count, align, checked) %}
{{ loader(name ~ "_cells", range(count), align) }}
fn {{ name }}(row: Coord, column: i32, run: Run, spacing: i32, index_stride: i32) -> State {
    var cells = {{ name }}_cells(row, column, 1.0);
    let n = column - run.first;
    @unroll for (var c = 0; c < {{ count }}; c++) {
{% if checked %}
        cells[c] = masked(cells[c], u32(n + c) < u32(run.count));
{% endif %}
        cells[c] = at_tap(cells[c], c * spacing * index_stride);
    }
    // Regrouped with the caller's running sum, the trees would be one long chain, with its error.
    let total = at_tap(pinned({{ tree("cells", 0, count) }}), (run.tap + n * spacing) * index_stride);
    return total;
}
{% endmacro %}
