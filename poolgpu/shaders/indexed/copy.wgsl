// copy: a thread reads elements of a strided view into a row, to change a resident tensor's layout.
// A bool target gets whether the element is nonzero.
{% set format = formats.tables.x %}
{% include "parts/pass.wgsl" %}

fn result_at(row: i32, column: i32) -> Result {
    thread_number = u32(row * u.width + column);
    var at = u.offset_low;
{% for dim in range((numbers | length) // 2) | reverse %}
    at += next_coord(u.size{{ dim }}_low) * u.stride{{ dim }}_low;
{% endfor %}
    let raw = x_at(0, at);
{% if formats.targets.y.name != "bool" %}
    return Result(raw);
{% else %}
{% set size = hex(2 ** ([format.bits, 32] | min - (format.kind == "float")) - 1) %}
    return Result(u32({{ "(raw.x | (raw.y & %s))" % size if format.bits == 64 else "(raw & %s)" % size }} != 0u));
{% endif %}
}

{% include "parts/each.wgsl" %}
