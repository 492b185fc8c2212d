// The cell that `winner` names, along each axis, for the window at `places`.
fn winner_cell(winner: u32, places: array<i32, RANK + 1>, plane: i32) -> array<i32, RANK> {
    rest = winner & 0x7fffffffu;
    var taps: array<i32, RANK>;
    @unroll for (var a = RANK - 1; a >= 1; a--) {
        taps[a] = next(u.lines[a].kernel);
    }
    taps[0] = i32(rest);
    return array(
{% for at in range(kinds | length) %}
        start{{ at }}(places[{{ at }}], plane) + taps[{{ at }}] * u.lines[{{ at }}].dilation,
{% endfor %}
    );
}
