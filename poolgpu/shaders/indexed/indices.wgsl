// indices: a thread turns a window's winner into the index of its cell, or -1.
{% include "parts/pass.wgsl" %}
{% include "parts/windows.wgsl" %}

fn result_at(row: i32, column: i32) -> Result {
    let winner = winners_at(row, column);
    let plane = target_plane(row, column);
    let cell = winner_cell(winner, places_of(row, column), plane);
    var is_none = winner == NO_WINNER;
    var index = {{ "i32(offsets_at(plane, 0))" if "offsets" in formats.tables else "0" }};
{% for at in range(rank) %}
    let coord{{ at }} = locate(u.axes[{{ at }}], cell[{{ at }}]);
    is_none |= coord{{ at }}.is_constant;
    index += coord{{ at }}.at * i32(stride{{ at }}_bits().x);
{% endfor %}
    let bits = u32(select(index, -1, is_none));
    return Result({{ "vec2(bits, select(0u, bits, is_none))" if formats.targets.y.bits == 64 else "bits" }});
}

{% include "parts/each.wgsl" %}
