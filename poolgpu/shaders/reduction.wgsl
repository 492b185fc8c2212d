// reduction: a thread loops over the sources of its results along one line, wherever the windows
// lie. Long windows go in levels: a pass reads a window's loose ends from blocks of one length, and
// finds the rest in `core`, which the pass for longer blocks made.
{% import "parts/arrays.wgsl" as arrays %}
{% import "parts/cells.wgsl" as cells with context %}
{% set lanes = range(group if is_across else rows) %}
{% set States = "array<State, %d>" % lanes | length %}
{% include "parts/reduction.wgsl" %}

{% include "parts/axis.wgsl" %}

{# Adds `count` neighbours from `origin`, and moves on. #}
{% macro add_cells(count, checked) %}
{{ cells.load_total(count, words, "u.block", checked) -}}
        state0 = combine(state0, total);
        origin += {{ count }};
{% endmacro %}
// Adds the sources of `run` to `states`.
fn add(states: {{ States }}, run: Run) -> {{ States }} {
{% for lane in lanes %}
    var state{{ lane }} = states[{{ lane }}];
{% endfor %}
    let radix = u.lines[0].radix;
{% if words %}
    let row = anywhere(outer);
    let end = run.first + run.count;
    var origin = run.first & -{{ words }};
    if origin < run.first {
{{ add_cells(words, checked=true) -}}
    }
    while origin + {{ chunk }} <= end {
{{ add_cells(chunk, checked=false) -}}
    }
    while origin < end {
{{ add_cells([words, 4] | max, checked=true) -}}
    }
{% else %}
    for (var n = 0; n < run.count; n++) {
        let position = run.first + n * u.lines[0].step;
        let place = {{ "spot(u.lines[0], position)" if padded else "anywhere(position)" }};
        let row = row_at(u.length, place);
        let count = source_count0(position);
{% if is_across %}
{{ cells.load("cell", "row", "column", lanes, "count", group, checked=false) -}}
{% else %}
        let at = column_at(place);
{% for lane in lanes %}
        let row{{ lane }} = Spot(row.at + {{ lane }}, row.inside, row.is_constant);
        let cell{{ lane }} = admit(load_cell(row{{ lane }}.at, at.at), row{{ lane }}, at, count);
{% endfor %}
{% endif %}
{% for lane in lanes %}
        state{{ lane }} = combine(state{{ lane }}, at_tap(cell{{ lane }}, (run.tap + n * u.block) * radix));
{% endfor %}
    }
{% endif %}
    return {{ States }}({{ unroll.names("state", lanes | length) | join(", ") }});
}

fn reduced(place: i32) -> {{ States }} {
    let line = u.lines[0];
    let row = target_row(place);
    let start = target_column(place);
    let run = {{ kinds[0] }}_{{ "cover" if transposed else "window" }}(line, place, target_plane(row, start));
    var states = {{ States }}({{ (["identity()"] * (lanes | length)) | join(", ") }});
{% if not is_level %}
    return add(states, run);
{% else %}
    // Blocks are counted within the window's residue class, from the line's low end.
    let first = divide(run.first - line.low, line.step).x;
    let class_start = u.origin + run.first - line.low - first * line.step;
    let low = ceil_div(first, u.block);
    let high = select(low, divide(first + run.count, u.block).x, run.count > 0);
{% if "core" in formats.sides %}
    let core_low = min(ceil_div(low, u.fan) * u.fan, high);
    let core_high = max(divide(high, u.fan).x * u.fan, core_low);
    for (var end = 0; end < 2; end++) {
        let bounds = select(vec2(low, core_low), vec2(core_high, high), end == 1);
        let tap = run.tap + bounds.x * u.block - first;
        states = add(states, Run(class_start + bounds.x * line.step, max(bounds.y - bounds.x, 0), tap));
        if end == 0 {
{% for lane in lanes %}
            states[{{ lane }}] = combine(states[{{ lane }}], resume(core_at(row, start + {{ lane }})));
{% endfor %}
        }
    }
    return states;
{% else %}
    let tap = run.tap + low * u.block - first;
    return add(states, Run(class_start + low * line.step, max(high - low, 0), tap));
{% endif %}
{% endif %}
}

{% if is_across %}
@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    take_columns({{ group }});
    let place = next(u.lines[0].writes);
    outer = i32(rest);
    let states = reduced(place);
{% for lane in lanes %}
    let state{{ lane }} = states[{{ lane }}];
{% endfor %}
    let row = target_row(place);
    let count = target_count0(place);
{{ cells.store(unroll.names("state", group), "row", "column", "count") -}}
}
{% elif rows > 1 %}
@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    let place = next(u.width);
    // Each run of `u.alike` rows has the same windows.
    let first = next((u.alike + {{ rows - 1 }}) / {{ rows }}) * {{ rows }};
    outer = i32(rest) * u.alike + first;
    let states = reduced(place);
    let count = target_count0(place);
{% for lane in lanes %}
    if first + {{ lane }} < u.alike {
        let row = outer + {{ lane }};
        let result0 = conclude(states[{{ lane }}], load_side(row, place), row, place, count);
{{ arrays.store_run(targets, "result", "row", "place", 1) -}}
    }
{% endfor %}
}
{% else %}
fn result_at(row: i32, at: i32) -> Result {
    let places = places_of(row, at);
    outer = places[{{ kinds | length }}];
    middle = places[1];
    column = at;
    return conclude(reduced(places[0])[0], load_side(row, at), row, at, target_count0(places[0]));
}

{% include "parts/each.wgsl" %}
{% endif %}
