// Where a sorted tile lies. `Line` in Python gives the fields' meaning.
struct Line {
    windows: i32,
    block: i32,
    classes: i32,
    step: i32,
    extent: i32,
    // What one cell along this axis adds to an entry's offset.
    pitch: i32,
    // The number of the tile's first window.
    first: i32,
}

var<private> lines: array<Line, RANK>;
var<private> outer: i32;

fn find_tile(tile: i32) {
    thread_number = u32(tile);
{% for a in range(rank) | reverse %}
    var first{{ a }} = next_coord(u.classes{{ a }});
    first{{ a }} += next_coord(u.rows{{ a }}) * u.windows{{ a }} * u.classes{{ a }};
    lines[{{ a }}] = Line(u.windows{{ a }}, u.block{{ a }}, u.classes{{ a }}, u.step{{ a }}, u.extent{{ a }}, u.pitch{{ a }}, first{{ a }});
{% endfor %}
    outer = i32(thread_number);
}
