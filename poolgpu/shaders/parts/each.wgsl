{# The entry point of a pass that makes each result on its own, with `result_at(row, column)`. A
   thread makes `group` neighbours, which fill a word of the narrowest target. #}
{% import "parts/arrays.wgsl" as arrays %}
@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    let column = next_columns({{ group }});
    let row = i32(rest);
{% if group == 1 %}
    let result0 = result_at(row, column);
{% else %}
{% for c in range(group) %}
    var result{{ c }} = Result();
{% endfor %}
    for (var c = column; c < column + {{ group }}; c++) {
{% for c in range(group - 1) %}
        result{{ c }} = result{{ c + 1 }};
{% endfor %}
        if c < u.width {
            result{{ group - 1 }} = result_at(row, c);
        }
    }
{% endif %}
{{ arrays.store_run(targets, "result", "row", "column", group) -}}
}
