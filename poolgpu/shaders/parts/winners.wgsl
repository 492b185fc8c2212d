// The cell that `winner` names, along each axis, for the window at `places`.
fn winner_cell(winner: u32, places: array<i32, RANK + 1>, plane: i32) -> array<i32, RANK> {
    thread_number = winner & 0x7fffffffu;
    var taps: array<i32, RANK>;
    @unroll for (var a = RANK - 1; a >= 1; a--) {
        taps[a] = next_coord(u.axes[a].kernel);
    }
    taps[0] = i32(thread_number);
    return array(
{% for at in range(kinds | length) %}
        start{{ at }}(places[{{ at }}], plane) + taps[{{ at }}] * u.axes[{{ at }}].dilation,
{% endfor %}
    );
}
