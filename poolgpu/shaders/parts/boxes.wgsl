{% set rank = kinds | length %}
// The state of the source at `cell`, a position along each line.
fn state_at(outer: i32, cell: array<i32, {{ rank }}>) -> State {
    var row = anywhere(outer);
{% for at in range(rank - 1) %}
    row = within(row, u.lines[{{ at }}].reads, spot(u.lines[{{ at }}], cell[{{ at }}]));
{% endfor %}
    let column = spot(u.lines[{{ rank - 1 }}], cell[{{ rank - 1 }}]);
    let count = {% for at in range(rank) %}source_count{{ at }}(cell[{{ at }}]){{ ";" if loop.last else " * " }}{% endfor +%}
    return admit(load_cell(row.at, column.at), row, column, count);
}
