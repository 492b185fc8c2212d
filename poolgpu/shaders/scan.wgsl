// scan: a thread walks a line in blocks of {{ scan.block }} cells, at a cost that does not depend on the
// window. A window is a suffix of the block where it starts (the head), a core, and a prefix of the
// block where it ends (the tail). Nothing is subtracted, so no cell reaches a window without it.
{% if "core" in formats.extras %}
// An earlier pass made the cores.
{% else %}
// The cores are built up from the tails of earlier steps.
{% endif %}
{% import "parts/cells.wgsl" as cells with context %}
{% set is_along = kinds | length == 1 and kinds[0] == "dense" %}
{% set lanes = range(1 if is_along else group) %}
{% set program = unroll.Program() %}
{% include "parts/reduction.wgsl" %}

{% include "parts/axis.wgsl" %}

{# Defines `<name><cell>_<lane>` for the block's cells, which start `first` taps into the walk. #}
{% macro load_block(name, block, first) %}
    let {{ name }}_origin = u.{{ name }}_origin + class_start + block * {{ scan.advance }} * dilation;
{% if is_along %}
{{ cells.load(name ~ "_", "own_row", name ~ "_origin", range(block.cells | length), "1.0", scan.advance, block.phase) -}}
{% endif %}
{% for cell in block.cells %}
{% set offset, prefix = loop.index0, "%s%d_" % (name, cell) %}
{% if kinds | length > 1 %}
    let {{ prefix }}at = {{ name }}_origin + {{ offset }} * dilation;
    let {{ prefix }}row = row_at(u.lines[0].reads, spot(u.lines[0], {{ prefix }}at));
{{ cells.load(prefix ~ "in", prefix ~ "row", "column", lanes, "source_count0(%sat)" % prefix, group, checked=false) -}}
{% elif not is_along %}
    let {{ prefix }}at = {{ name }}_origin + {{ offset }} * dilation;
{{ cells.load(prefix ~ "in", "own_row", prefix ~ "at", lanes, "1.0", 1) -}}
{% endif %}
{% for lane in lanes %}
    let {{ prefix }}{{ lane }} = at_tap({{ "%s_%d" % (name, offset) if is_along else prefix ~ "in" ~ lane }}, ({{ first }} + {{ cell }}) * radix);
{% endfor %}
{% endfor %}
{% endmacro %}
@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    take_columns({{ group }});
{% if kinds[0] == "dense" %}
    let dilation = 1;
    let class_start = 0;
{% else %}
    // A dilated window stays within one residue class, and so does the thread.
    let dilation = u.lines[0].dilation;
    let class_start = next(dilation);
{% endif %}
    let segment = next(u.segments);
    outer = i32(rest);
    let own_row = anywhere(outer);
    let radix = u.lines[0].radix;
{% for slot in range(scan.slots) %}
{% for lane in lanes %}
    var core{{ slot }}_{{ lane }} = identity();
{% endfor %}
{% endfor %}

    // The steps before 0 only start the cores.
    for (var step = -u.warm_up; step < u.steps; step++) {
        let block = segment * u.steps + step;
        let taps = step * {{ scan.block }};
{{ load_block("tail", scan.tail, "taps + u.kernel") -}}
{% set tails = unroll.scan_tails(program, scan, lanes) %}
{{ cells.steps(program.take()) }}
        if step >= 0 {
            let first = class_start + block * {{ scan.results }} * dilation;
{% if "core" in formats.extras %}
            let core_spot = anywhere(class_start + block * dilation);
            let core_row = row_at(u.cores, core_spot).at;
{% for lane in lanes %}
            let core0_{{ lane }} = at_tap(resume(core_at(core_row, column_at(core_spot).at + {{ lane }})), (taps + {{ scan.block }}) * radix);
{% endfor %}
{% endif %}
{{ load_block("head", scan.head, "taps") -}}
{% set windows = unroll.scan_windows(program, scan, lanes) %}
{{ cells.steps(program.take()) -}}
{% for states in windows %}
{% set result = loop.index0 %}
{% for state in states %}
            let window{{ "" if is_along else result ~ "_" }}{{ result if is_along else loop.index0 }} = at_tap({{ state }}, -(taps + {{ result * scan.stride }}) * radix);
{% endfor %}
{% if not is_along %}
            if first + {{ result }} * dilation < u.lines[0].writes {
                let place = first + {{ result }} * dilation;
                let row = target_row(place);
                let start = target_column(place);
{{ cells.store(unroll.names("window%d_" % result, group), "row", "start", "target_count0(place)" if kinds | length > 1 else "1.0") -}}
            }
{% endif %}
{% endfor %}
{% if is_along %}
{{ cells.store(unroll.names("window", scan.results), "outer", "first", "1.0") -}}
{% endif %}
        }
{% for slot in range(scan.slots) %}
{% for lane in lanes %}
{% set later = "core%d_%d" % (slot + 1, lane) %}
        core{{ slot }}_{{ lane }} = {{ tails[lane].opening if slot == scan.slots - 1 else "combine(%s, %s)" % (later, tails[lane].whole) }};
{% endfor %}
{% endfor %}
    }
}
