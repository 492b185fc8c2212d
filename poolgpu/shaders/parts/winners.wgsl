// The cell that `winner` names, along each line, for the window at `places`.
fn winner_cell(winner: u32, places: array<i32, {{ kinds | length + 1 }}>, plane: i32) -> array<i32, {{ kinds | length }}> {
    rest = winner & 0x7fffffffu;
{% for at in range(kinds | length) | reverse %}
    let tap{{ at }} = {{ "i32(rest)" if at == 0 else "next(u.lines[%d].kernel)" % at }};
{% endfor %}
    return array(
{% for at in range(kinds | length) %}
        start{{ at }}(places[{{ at }}], plane) + tap{{ at }} * u.lines[{{ at }}].dilation,
{% endfor %}
    );
}
