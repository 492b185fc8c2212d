// Places in a pass along line 0 alone. That line is the rows' own, or crosses them.
{% set is_across = kinds | length > 1 %}
var<private> outer: i32;
var<private> middle: i32;
var<private> column: i32;

// Takes the thread's place across the line, `group` columns wide.
fn take_columns(group: i32) {
{% if is_across %}
    column = next_columns(group);
{% endif %}
{% if kinds | length > 2 %}
    middle = next(u.lines[1].size);
{% endif %}
}

fn row_at(length: i32, place: Spot) -> Spot {
{% if kinds | length > 2 %}
    return within(within(anywhere(outer), length, place), u.lines[1].size, anywhere(middle));
{% else %}
    return {{ "within(anywhere(outer), length, place)" if is_across else "anywhere(outer)" }};
{% endif %}
}

fn column_at(place: Spot) -> Spot {
    return {{ "anywhere(column)" if is_across else "place" }};
}

fn target_row(position: i32) -> i32 {
    return row_at(u.lines[0].writes, anywhere(position)).at;
}

fn target_column(position: i32) -> i32 {
    return column_at(anywhere(position)).at;
}
