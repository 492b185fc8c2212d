// tile: a thread makes a block of results from shared loads, unrolled, and walks down the first
// line. It keeps in registers the slabs that the next step needs too, so it reads each row once.
// Kernel, stride and dilation are baked; every line slides.
{% import "parts/cells.wgsl" as cells with context %}
{% set last, first = patterns | length - 1, patterns[0] %}
{% set slab = unroll.slab(patterns, is_separable) %}
{% set reach = first.offsets[-1] + 1 %}
{# The lines that count rows, as they lie in memory. #}
{% set order = [1, 0] if is_turned else range(last) %}
{% set kept = [reach - first.advance, 0] | max %}
{% include "parts/reduction.wgsl" %}

{# No alias: for Direct3D, wgpu would define the constructor of a like array twice. #}
{% set Slab = "array<State, %d>" % slab.values | length %}
var<private> outer: i32;
// The block's first source along each of the later lines.
{% for at in range(1, last + 1) %}
var<private> origin{{ at }}: i32;
{% endfor %}

fn load_slab(position: i32) -> {{ Slab }} {
{% for row in slab.rows %}
{% set name = "row%d_" % loop.index0 %}
    var {{ name }}spot = anywhere(outer);
    var {{ name }}count = Real(1.0);
{% for at in order %}
{% set line = "u.lines[%d]" % at %}
{% set position = "origin%d + %d" % (at, row.offsets[at - 1]) if at else "position" %}
    {{ name }}spot = within({{ name }}spot, {{ line }}.reads, spot({{ line }}, {{ position }}));
    {{ name }}count *= source_count{{ at }}({{ position }});
{% endfor %}
{{ cells.load(name, name ~ "spot", "origin%d" % last, patterns[last].offsets, name ~ "count", patterns[last].advance, phase, pools_columns) -}}
{{ cells.steps(row.steps) }}
{% endfor %}
{{ cells.steps(slab.steps) }}
    return {{ Slab }}({{ slab.values | join(", ") }});
}

@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
{% for at in range(last, 0, -1) %}
    let block{{ at }} = next(u.blocks{{ at }});
    origin{{ at }} = u.origin{{ at }} + block{{ at }} * {{ patterns[at].advance }};
{% endfor %}
    let column = block{{ last }} * {{ group }};
{% if walks %}
    let segment = next(u.segments);
    outer = i32(rest);
{% for offset in range(kept) %}
    var kept{{ offset }} = {{ Slab }}();
{% endfor %}
    // The steps before 0 only fill the kept slabs.
    for (var step = -{{ (kept + first.advance - 1) // first.advance }}; step < u.steps; step++) {
        let block0 = segment * u.steps + step;
{% else %}
    let block0 = i32(rest);
    let step = 0;
    {
{% endif %}
        let origin0 = u.origin0 + block0 * {{ first.advance }};
{% for offset in range(reach) if first.is_read(offset) %}
        let slab{{ offset }} = {{ "kept%d" % offset if offset < kept else "load_slab(origin0 + %d)" % offset }};
{% endfor %}
{% for offset in range(kept) if first.is_read(offset + first.advance) %}
        kept{{ offset }} = slab{{ offset + first.advance }};
{% endfor %}
        if step >= 0 {
{% for row in unroll.results(patterns, reducer.name, is_separable) %}
{{ cells.steps(row.steps) -}}
            {
                var row = anywhere(outer);
                var count = Real(1.0);
{% for at in order %}
                let place{{ at }} = block{{ at }} * {{ patterns[at].taps | length }} + {{ row.offsets[at] }};
                row = within(row, u.lines[{{ at }}].writes, Spot(place{{ at }}, place{{ at }} < u.lines[{{ at }}].writes, false));
                count *= target_count{{ at }}(place{{ at }});
{% endfor %}
                if row.inside {
{{ cells.store(row.values, "row.at", "column", "count") -}}
                }
            }
{% endfor %}
        }
    }
}
