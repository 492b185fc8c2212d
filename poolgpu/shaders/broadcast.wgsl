// broadcast: a thread fills {{ group }} neighbouring cells of a row from the few windows that cover them.
{% import "parts/cells.wgsl" as cells with context %}
{% include "parts/reduction.wgsl" %}

@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    let column = next_columns({{ group }});
    let row = i32(rest);
{% if is_whole %}
    let state = admit(load_cell(row, 0), anywhere(row), anywhere(0), 1.0);
{{ cells.store(["state"] * group, "row", "column", "1.0") -}}
{% else %}
{% for c in range(group) %}
    var state{{ c }} = identity();
{% endfor %}
    let line = u.lines[0];
    let last = {{ kinds[0] }}_cover(line, min(column + {{ group }}, line.size) - 1, 0);
    let end = min(last.first + last.count, line.out);
    for (var window = {{ kinds[0] }}_cover(line, column, 0).first; window < end; window++) {
        let value = admit(load_cell(row, window), anywhere(row), anywhere(window), source_count0(window));
{% if kinds[0] == "adaptive" %}
        let run = adaptive_window(line, window, 0);
{% else %}
        let run = Run(window * line.stride - line.begin, line.kernel, 0);
{% endif %}
        let tap = column - run.first;
{% for c in range(group) %}
        state{{ c }} = combine(state{{ c }}, only(value, u32(tap + {{ c }}) < u32(run.count)));
{% endfor %}
    }
{{ cells.store(unroll.names("state", group), "row", "column", "1.0") -}}
{% endif %}
}
