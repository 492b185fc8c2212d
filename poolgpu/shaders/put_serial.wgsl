// put-serial: a thread adds each window's value to its winner, in order, for a stretch of one
// plane's first axis. It assumes nothing about where winners lie. The target starts cleared.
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
    let low = next(u.segments) * u.length;
    let high = min(low + u.length, u.lines[0].size);
    let outer = i32(rest);
    let last = dense_cover(u.lines[0], high - 1, 0);
    let start = dense_cover(u.lines[0], low, 0).first * u.beside + u.first;
    let end = min(last.first + last.count, u.lines[0].out) * u.beside;
    for (var n = start; n < min(end, start + u.turns); n++) {
        rest = u32(n * u.channels + channel);
{% for at in range(rank) | reverse %}
        let place{{ at }} = next(u.lines[{{ at }}].reads);
{% endfor %}
{% set places = unroll.names("place", rank) | join(", ") %}
        let state = state_at(outer, array({{ places }}));
        let cell = winner_cell(state.winner, array({{ places }}, outer), 0);
        var place = Spot(outer, state.winner != 0xffffffffu, false);
        place.inside &= (cell[0] >= low) & (cell[0] < high);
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
