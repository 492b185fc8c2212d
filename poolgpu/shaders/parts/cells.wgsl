{# Loads that give states, and stores that take them. Import it with context. #}
{% import "parts/arrays.wgsl" as arrays %}

{% macro steps(list) %}
{% for step in list %}
    let {{ step.name }} = {{ step.function }}({{ step.arguments | join(", ") }});
{% endfor %}
{% endmacro %}

{# Defines `<name><c>`, the state at `origin + c` in the Spot `row`, for each c in `columns`. With
   `checked` false, the caller knows that the columns exist or that their results are not stored. #}
{% macro load(name, row, origin, columns, count, align, phase=0, checked=true) %}
{% set last = kinds | length - 1 %}
{% set is_mapped = checked and padded and maps_columns %}
{% if not is_mapped %}
{{ arrays.load_run("Cell", sources, name ~ "cell", row ~ ".at", origin, columns, align, phase) -}}
{% endif %}
{% for c in columns %}
    let {{ name }}spot{{ c }} = {{ "spot(u.lines[%d], " % last if checked else "anywhere(" }}{{ origin }} + {{ c }});
{% if is_mapped %}
    let {{ name }}cell{{ c }} = load_cell({{ row }}.at, {{ name }}spot{{ c }}.at);
{% endif %}
    let {{ name }}{{ c }} = admit({{ name }}cell{{ c }}, {{ row }}, {{ name }}spot{{ c }}, {{ count }}
{%- if shares[last] %} * source_count{{ last }}({{ origin }} + {{ c }}){% endif %});
{% endfor %}
{% endmacro %}

{# Defines `total`: `count` neighbours from `origin` in the Spot `row`, combined as a tree, with their
   taps in `run` counted `spacing` apart. Unless `checked`, all of them lie in `run`. #}
{% macro load_total(count, align, spacing, checked=true) %}
{% set program = unroll.Program() %}
{{ load("cell", "row", "origin", range(count), "1.0", align, checked=false) -}}
    let n = origin - run.first;
{% for c in range(count) %}
    let part{{ c }} = at_tap({{ "only(cell%d, u32(n + %d) < u32(run.count))" % (c, c) if checked else "cell%d" % c }}, {{ c }} * {{ spacing }} * radix);
{% endfor %}
{% set tree = program.tree(unroll.names("part", count)) %}
{{ steps(program.take()) -}}
{# Regrouped with the caller's running sum, the trees would be one long chain, with its error. #}
    let total = at_tap({{ "rounded(%s)" % tree if arithmetic.shader == "sum" else tree }}, (run.tap + n * {{ spacing }}) * radix);
{% endmacro %}

{# Concludes and stores `states` from `column` on, which is a multiple of their number. #}
{% macro store(states, row, column, count) %}
{% set last, group = kinds | length - 1, states | length %}
{{ arrays.load_run("Side", sides, "side", row, column, range(group), group) -}}
{% for state in states %}
    let result{{ loop.index0 }} = conclude({{ state }}, side{{ loop.index0 }}, {{ row }}, {{ column }} + {{ loop.index0 }}, {{ count }}
{%- if shares[last] %} * target_count{{ last }}({{ column }} + {{ loop.index0 }}){% endif %});
{% endfor %}
{{ arrays.store_run(targets, "result", row, column, group) -}}
{% endmacro %}
