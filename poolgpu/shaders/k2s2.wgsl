// k2s2-vec4: a thread makes {{ group }} results from two rows of vec4 loads, with no bounds checks.
// The windows are 2x2 with stride 2 and no padding, and rows start on 128 bits.
{% import "parts/cells.wgsl" as cells with context %}
{% include "parts/reduction.wgsl" %}

fn pair(a: State, b: State, radix: i32) -> State {
    return combine(a, at_tap(b, radix));
}

@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    let column = next_columns({{ group }});
    let row = i32(rest);
    let place = next(u.lines[0].writes);
    let upper = anywhere(i32(rest) * u.lines[0].reads + 2 * place);
    let lower = anywhere(upper.at + 1);
    let origin = 2 * column;
{{ cells.load("upper", "upper", "origin", range(2 * group), "1.0", 2 * group, checked=false) }}
{{ cells.load("lower", "lower", "origin", range(2 * group), "1.0", 2 * group, checked=false) }}
{% for c in range(group) %}
    let state{{ c }} = pair(pair(upper{{ 2 * c }}, upper{{ 2 * c + 1 }}, 1), pair(lower{{ 2 * c }}, lower{{ 2 * c + 1 }}, 1), 2);
{% endfor %}
{{ cells.store(unroll.names("state", group), "row", "column", "1.0") -}}
}
