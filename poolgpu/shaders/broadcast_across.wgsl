// broadcast, across rows: a thread walks down {{ group }} columns of the cells. It adds up the windows that
// cover a row only where they differ from those of the row before.
{% import "parts/cells.wgsl" as cells with context %}
{% include "parts/reduction.wgsl" %}

{% include "parts/axis.wgsl" %}

@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    let line = u.lines[0];
    take_columns({{ group }});
    let first = next(u.segments) * u.steps;
    outer = i32(rest);
{% for c in range(group) %}
    var state{{ c }} = identity();
{% endfor %}
    var held = vec2(0, 0);
    for (var place = first; place < min(first + u.steps, line.size); place++) {
        let run = {{ kinds[0] }}_cover(line, place, 0);
        if any(vec2(run.first, run.count) != held) {
            held = vec2(run.first, run.count);
{% for c in range(group) %}
            state{{ c }} = identity();
{% endfor %}
            for (var window = run.first; window < run.first + run.count; window++) {
                let source = row_at(line.reads, anywhere(window));
                let count = source_count0(window);
{{ cells.load("cell", "source", "column", range(group), "count", group, checked=false) -}}
{% for c in range(group) %}
                state{{ c }} = combine(state{{ c }}, cell{{ c }});
{% endfor %}
            }
        }
        let row = target_row(place);
{{ cells.store(unroll.names("state", group), "row", "column", "1.0") -}}
    }
}
