// The state of the source at `cell`, a position along each axis.
fn state_at(outer: i32, cell: array<i32, RANK>) -> State {
    var row = unchecked(outer);
    @unroll for (var a = 0; a < RANK - 1; a++) {
        row = flattened(row, u.axes[a].reads, locate(u.axes[a], cell[a]));
    }
    let column = locate(u.axes[RANK - 1], cell[RANK - 1]);
    var divisor = Real(1.0);
{% for at in range(kinds | length) %}
    divisor *= source_divisor{{ at }}(cell[{{ at }}]);
{% endfor %}
    return load(load_cell(row.at, column.at), row, column, divisor);
}
