// broadcast: a thread fills {{ group }} neighbouring cells from the one window that covers their row.
{% import "parts/cells.wgsl" as cells with context %}
{% include "parts/reduction.wgsl" %}

@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    let column = next((u.width + {{ group - 1 }}) / {{ group }}) * {{ group }};
    let row = i32(rest);
    let state = admit(load_cell(row, 0), anywhere(row), anywhere(0), 1.0);
{{ cells.store(["state"] * group, "row", "column", "1.0") -}}
}
