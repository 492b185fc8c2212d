// Where a sorted tile lies. `Line` in Python gives the fields' meaning.
struct Line {
    windows: i32,
    block: i32,
    classes: i32,
    step: i32,
    extent: i32,
    // Of an entry's offset.
    pitch: i32,
    // The number of the tile's first window.
    first: i32,
}

var<private> lines: array<Line, RANK>;
var<private> outer: i32;

fn find_tile(tile: i32) {
    thread_number = u32(tile);
    var pitch = 1;
{% for a in range(rank) | reverse %}
    lines[{{ a }}] = next_line(u.axes[{{ a }}].kernel, u.rows{{ a }}, Line(u.windows{{ a }}, u.block{{ a }}, u.classes{{ a }}, u.step{{ a }}, 0, pitch, 0));
    pitch *= lines[{{ a }}].extent + (u.windows{{ a }} - u.block{{ a }}) * u.step{{ a }};
{% endfor %}
    outer = i32(thread_number);
}

fn next_line(kernel: i32, rows: i32, given: Line) -> Line {
    var line = given;
    line.extent = (line.windows - 1) * line.step + kernel;
    line.first = next_coord(line.classes);
    line.first += next_coord(rows) * line.windows * line.classes;
    return line;
}
