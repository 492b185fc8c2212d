// For a pass that pools axis 0 alone. If RANK is 1, that axis runs along the rows. Otherwise it runs
// across them, and the thread keeps to its own `column`, and `middle` if there is an axis between.
var<private> outer: i32;
var<private> middle: i32;
var<private> column: i32;

// Takes the thread's coordinates on the axes that are not pooled.
fn find_columns() {
{% if rank > 1 %}
    column = next_columns();
{% endif %}
{% if rank > 2 %}
    middle = next_coord(u.axes[1].size);
{% endif %}
}

// The row of `place` along axis 0, in an array where that axis has `length`.
fn row_at(length: i32, place: Coord) -> Coord {
{% if rank == 1 %}
    return unchecked(outer);
{% elif rank == 2 %}
    return flattened(unchecked(outer), length, place);
{% else %}
    return flattened(flattened(unchecked(outer), length, place), u.axes[1].size, unchecked(middle));
{% endif %}
}

fn column_at(place: Coord) -> Coord {
    return {{ "place" if rank == 1 else "unchecked(column)" }};
}

fn target_row(position: i32) -> i32 {
    return row_at(u.axes[0].writes, unchecked(position)).at;
}

fn target_column(position: i32) -> i32 {
    return column_at(unchecked(position)).at;
}
