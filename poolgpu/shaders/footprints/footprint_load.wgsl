// footprint, first: a thread loads GROUP neighbouring cells into level 0 of the table. The table has
// room for all the padding, so that the later passes check no bounds.
{% include "parts/reducer.wgsl" %}
{% include "footprints/table.wgsl" %}

// The source at a position of the axis, or -1 if there is none.
fn source_at(axis: Axis, position: i32) -> i32 {
{% if transposed %}
    let parts = divide(max(position, 0), axis.stride);
    return select(-1, parts.x, (position >= 0) & (parts.y == 0));
{% else %}
    return position;
{% endif %}
}

fn run_thread() {
    let first = next_coord((u.extent{{ last }} + GROUP - 1) / GROUP) * GROUP;
    let start = i32(thread_number) * u.extent{{ last }};
    var cell: array<i32, RANK>;
{% for a in range(last) | reverse %}
    cell[{{ a }}] = source_at(u.axes[{{ a }}], next_coord(u.extent{{ a }}) - u.begin{{ a }});
{% endfor %}
    for (var column = first; column < min(first + GROUP, u.extent{{ last }}); column++) {
        cell[RANK - 1] = source_at(u.axes[RANK - 1], column - u.begin{{ last }});
        store_entry(0, start + column, state_at(i32(thread_number), cell));
    }
}
