// window-nd: a thread loops over the sources of its results, one loop for each axis. Nothing about
// the window is baked, so one compile serves every kernel, stride and padding. It assumes loops short
// enough for a sum's accuracy.
{% include "parts/reducer.wgsl" %}

fn result_at(row: i32, column: i32) -> Result {
    let places = places_of(row, column);
    let plane = target_plane(row, column);
{% for at in range(rank) %}
    let run{{ at }} = {{ "cover" if transposed else "window" }}{{ at }}(places[{{ at }}], plane);
{% endfor %}
    // One loop for each axis, nested. Each has its own state, which keeps a sum's chains short.
    let tap = 0;
{% for at in range(rank) %}
    var state{{ at }} = identity();
    for (var n = 0; n < run{{ at }}.count; n++) {
        let source{{ at }} = run{{ at }}.first + n * u.axes[{{ at }}].step;
{% if transposed %}
        let own = divide(places[{{ at }}] - start{{ at }}(source{{ at }}, plane), u.axes[{{ at }}].dilation).x;
{% else %}
        let own = run{{ at }}.tap + n;
{% endif %}
        let tap = tap + own * u.axes[{{ at }}].index_stride;
{% endfor %}
    let cell = array({% for at in range(rank) %}source{{ at }}, {% endfor %});
    var state{{ rank }} = at_tap(state_at(places[RANK], cell), tap);
{% if "taps" in formats.extras %}
    state{{ rank }} = masked(state{{ rank }}, taps_at(0, tap) != 0u);
{% endif %}
{% for at in range(rank) | reverse %}
{% if "weights" in formats.extras %}
        state{{ at + 1 }} = weighted(state{{ at + 1 }}, from_raw(weights_at(0, own * {{ rank }} + {{ at }})));
{% endif %}
        state{{ at }} = combine(state{{ at }}, state{{ at + 1 }});
    }
{% endfor %}
    let divisor = {{ divisor_at("target", "places", rank) }};
    return finalize(state0, load_side_inputs(row, column), row, column, divisor);
}

{% include "parts/each.wgsl" %}
