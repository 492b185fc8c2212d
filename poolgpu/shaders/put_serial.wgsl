// put-serial: a thread adds each window's value to its winner, in order, for one plane. It assumes
// nothing about where winners lie. The target starts cleared.
{% set rank, format = kinds | length, formats.targets.y %}
{% include "parts/reduction.wgsl" %}

{% include "parts/winners.wgsl" %}

{% include "parts/boxes.wgsl" %}

@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    let channel = next(u.channels);
    let outer = i32(rest);
    for (var n = u.first; n < u.end; n++) {
        rest = u32(n * u.channels + channel);
{% for at in range(rank) | reverse %}
        let place{{ at }} = next(u.lines[{{ at }}].reads);
{% endfor %}
{% set places = unroll.names("place", rank) | join(", ") %}
        let state = state_at(outer, array({{ places }}));
        let cell = winner_cell(state.winner, array({{ places }}, outer), 0);
        var place = Spot(outer, state.winner != 0xffffffffu, false);
{% for at in range(rank) %}
        let size{{ at }} = u.lines[{{ at }}].size;
        place.inside &= u32(cell[{{ at }}]) < u32(size{{ at }});
{% if not loop.last %}
        place.at = place.at * size{{ at }} + cell[{{ at }}];
{% endif %}
{% endfor %}
        if place.inside {
            let sum = from_{{ format.name }}(y_at(place.at, cell[{{ rank - 1 }}])) + state.value;
            y_store(place.at, cell[{{ rank - 1 }}], vec4(to_{{ format.name }}(sum){{ ", 0u" * (4 - format.bits // 32) }}));
        }
    }
}
