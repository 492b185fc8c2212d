// Where windows lie. `Line` in Python gives the fields' meaning.

// The sources of one target: `count` of them from `first`, the line's `step` apart. `tap` is the
// first one's place in its window, and has no meaning for the windows that cover a cell.
struct Run {
    first: i32,
    count: i32,
    tap: i32,
}

// From floor(i * n / m) to ceil((i + 1) * n / m).
fn adaptive_bounds(i: i32, n: i32, m: i32) -> vec2<i32> {
    let start = mul_div(i, n, m);
    return vec2(start.x, start.x + ceil_div(start.y + n, m));
}

fn clipped(line: Line, start: i32) -> Run {
    let skipped = ceil_div(line.low - start, line.dilation);
    let reached = min(line.kernel, ceil_div(line.high - start, line.dilation));
    return Run(start + skipped * line.dilation, max(reached - skipped, 0), skipped);
}

// Each `<kind>_window` gives the cells of window `o`, and each `<kind>_cover` the windows that hold
// cell `i`. `dense` is `sliding` without dilation, which saves the divisions.

fn dense_window(line: Line, o: i32, plane: i32) -> Run {
    let start = o * line.stride - line.begin;
    let first = max(start, line.low);
    return Run(first, max(min(start + line.kernel, line.high) - first, 0), first - start);
}

fn dense_cover(line: Line, i: i32, plane: i32) -> Run {
    let at = i + line.begin;
    let first = ceil_div(at - (line.kernel - 1) * line.dilation, line.stride);
    let end = min(ceil_div(at + 1, line.stride), line.out);
    return Run(first, max(end - first, 0), at - first * line.stride);
}

fn sliding_window(line: Line, o: i32, plane: i32) -> Run {
    return clipped(line, o * line.stride - line.begin);
}

// Of the windows whose span holds the cell, every `step`-th has a tap on it, or none has.
fn sliding_cover(line: Line, i: i32, plane: i32) -> Run {
    let spans = dense_cover(line, i, plane);
    let divisor = line.dilation / line.step;
    let offset = divide(max(spans.tap, 0), divisor);
    let skipped = mul_div(offset.x, line.inverse, line.step).y;
    let count = select(0, ceil_div(spans.count - skipped, line.step), offset.y == 0);
    return Run(spans.first + skipped, count, 0);
}

fn classes_window(line: Line, o: i32, plane: i32) -> Run {
    let parts = divide(o, line.dilation);
    let start = parts.y + parts.x * line.stride * line.dilation;
    return clipped(line, start - line.begin);
}

fn adaptive_window(line: Line, o: i32, plane: i32) -> Run {
    let bounds = adaptive_bounds(line.skip + o, line.whole_size, line.whole_out);
    return Run(bounds.x - line.begin, bounds.y - bounds.x, 0);
}

fn adaptive_cover(line: Line, i: i32, plane: i32) -> Run {
    let bounds = adaptive_bounds(line.begin + i, line.whole_out, line.whole_size) - line.skip;
    let first = max(bounds.x, 0);
    return Run(first, max(min(bounds.y, line.out) - first, 0), 0);
}

fn listed_window(line: Line, o: i32, plane: i32) -> Run {
    return Run(i32(starts_at(plane, line.skip + o)) - line.begin, line.kernel, 0);
}

// How many windows start before cell `i`.
fn listed_before(line: Line, i: i32, plane: i32) -> i32 {
    var bounds = vec2(0, line.out);
    while bounds.x < bounds.y {
        let middle = (bounds.x + bounds.y) >> 1u;
        let is_before = listed_window(line, middle, plane).first < i;
        bounds = select(vec2(bounds.x, middle), vec2(middle + 1, bounds.y), is_before);
    }
    return bounds.x;
}

fn listed_cover(line: Line, i: i32, plane: i32) -> Run {
    let first = listed_before(line, i - line.kernel + 1, plane);
    return Run(first, listed_before(line, i + 1, plane) - first, 0);
}

{% for kind in kinds %}
{% set a = loop.index0 %}
fn window{{ a }}(o: i32, plane: i32) -> Run {
    return {{ kind }}_window(u.lines[{{ a }}], o, plane);
}

fn cover{{ a }}(i: i32, plane: i32) -> Run {
    return {{ kind }}_cover(u.lines[{{ a }}], i, plane);
}

// The position of tap 0 of window `o`, which may lie outside the cells.
fn start{{ a }}(o: i32, plane: i32) -> i32 {
    let run = window{{ a }}(o, plane);
    return run.first - run.tap * u.lines[{{ a }}].dilation;
}

{% endfor %}
// What a position along the source holds: the element at `at`, constant padding, or nothing.
struct Spot {
    at: i32,
    inside: bool,
    is_constant: bool,
}

{% for mode in modes %}
const {{ mode | upper }} = {{ loop.index0 }};
{% endfor %}

fn spot(line: Line, position: i32) -> Spot {
    let inside = u32(position - line.low) < u32(line.high - line.low);
{% if padded %}
    let last = line.reads - 1;
    var at = clamp(position, 0, last);
    let is_padding = at != position;
    at = select(at, 2 * at - position, u.padding_mode == REFLECT);
    let wrapped = position - sign(position - at) * line.reads;
    at = select(at, wrapped, u.padding_mode == CIRCULAR);
    // `&&` is a branch, and one for each cell of a tile takes some drivers minutes to compile.
    return Spot(at, inside, is_padding & (u.padding_mode == CONSTANT));
{% else %}
    return Spot(position, inside, false);
{% endif %}
}

// The spot `inner` within the row `outer`, with `count` rows or columns to each of the latter.
fn within(outer: Spot, count: i32, inner: Spot) -> Spot {
    let at = outer.at * count + inner.at;
    return Spot(at, outer.inside & inner.inside, outer.is_constant | inner.is_constant);
}

fn anywhere(at: i32) -> Spot {
    return Spot(at, true, false);
}

// The plane of an element, which indexes the tables.
fn plane_of(row: i32, rows_per_plane: i32, column: i32) -> i32 {
{% if not tables %}
    return 0;
{% elif has_channels %}
    return divide(max(row, 0), rows_per_plane).x * u.width + column;
{% else %}
    return divide(max(row, 0), rows_per_plane).x;
{% endif %}
}

// Splits the target at `row` and `column` into its place along each line, and then its outer index.
fn places_of(row: i32, column: i32) -> array<i32, RANK + 1> {
    var places: array<i32, RANK + 1>;
    places[RANK - 1] = column;
    rest = u32(row);
    @unroll for (var a = RANK - 2; a >= 0; a--) {
        places[a] = next(u.lines[a].writes);
    }
    places[RANK] = i32(rest);
    return places;
}

fn target_plane(row: i32, column: i32) -> i32 {
    return plane_of(row, u.target_rows, column);
}
