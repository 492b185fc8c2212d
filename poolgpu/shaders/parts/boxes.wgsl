// The state of the source at `cell`, a position along each axis.
fn state_at(outer: i32, cell: array<i32, RANK>) -> State {
    var row = anywhere(outer);
    @unroll for (var a = 0; a < RANK - 1; a++) {
        row = within(row, u.lines[a].reads, spot(u.lines[a], cell[a]));
    }
    let column = spot(u.lines[RANK - 1], cell[RANK - 1]);
    var count = Real(1.0);
{% for at in range(kinds | length) %}
    count *= source_count{{ at }}(cell[{{ at }}]);
{% endfor %}
    return admit(load_cell(row.at, column.at), row, column, count);
}
