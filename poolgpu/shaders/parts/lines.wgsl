// Where windows lie. `Line` in Python gives the fields' meaning.

// The sources of one target: `count` of them from `first`, the line's `step` apart. `tap` is the
// first one's place in its window, and has no meaning for the windows that cover a cell.
struct Run {
    first: i32,
    count: i32,
    tap: i32,
}

// 0 for a negative `a`.
fn ceil_div(a: i32, b: i32) -> i32 {
    let parts = divide(max(a, 0), b);
    return parts.x + min(parts.y, 1);
}

// The quotient and remainder of `a`, which may have wrapped, by `b`, from one that is at most 1 off.
fn corrected(a: i32, near: i32, b: i32) -> vec2<i32> {
    let left = a - near * b;
    let quotient = near + i32(left >= b) - i32(left < 0);
    return vec2(quotient, a - quotient * b);
}

{% if not has_cheap_f64 %}
// The same from an estimate of the true `a`.
fn divide_near(a: i32, estimate: f32, b: i32) -> vec2<i32> {
    let inverse = 1.0 / f32(b);
    let rough = i32(min(estimate * inverse, 2147483520.0));
    return corrected(a, rough + i32(floor(f32(a - rough * b) * inverse)), b);
}

{% endif %}
// a * b / c and its remainder, where the product may pass 32 bits. The rest are below 2^30.
fn mul_div(a: i32, b: i32, c: i32) -> vec2<i32> {
{% if has_cheap_f64 %}
    return corrected(a * b, whole_part(f64(a) * (f64(b) / f64(c))), c);
{% else %}
    // In two halves of `b`, so that each estimate's error stays within 32 bits.
    let upper = b >> 15u;
    let lower = b & 0x7fff;
    let high = divide_near(a * upper, f32(a) * f32(upper), c);
    let low = divide_near((high.y << 15u) + a * lower, f32(high.y) * 32768.0 + f32(a) * f32(lower), c);
    return vec2((high.x << 15u) + low.x, low.y);
{% endif %}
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

{% if "listed" in kinds %}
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

{% endif %}
{% for kind in kinds %}
// Tap 0 of window `o` along line {{ loop.index0 }}.
fn start{{ loop.index0 }}(o: i32, plane: i32) -> i32 {
    let run = {{ kind }}_window(u.lines[{{ loop.index0 }}], o, plane);
    return run.first - run.tap * u.lines[{{ loop.index0 }}].dilation;
}

{% endfor %}
// What a position along the source holds: the element at `at`, constant padding, or nothing.
struct Spot {
    at: i32,
    inside: bool,
    is_constant: bool,
}

fn spot(line: Line, position: i32) -> Spot {
    let inside = u32(position - line.low) < u32(line.high - line.low);
{% if padded %}
    let last = line.reads - 1;
    var at = clamp(position, 0, last);
    let is_padding = at != position;
    at = select(at, 2 * at - position, u.padding_mode == {{ modes.index("reflect") }});
    let wrapped = position - sign(position - at) * line.reads;
    at = select(at, wrapped, u.padding_mode == {{ modes.index("circular") }});
    // `&&` is a branch, and one for each cell of a tile takes some drivers minutes to compile.
    return Spot(at, inside, is_padding & (u.padding_mode == {{ modes.index("constant") }}));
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
fn places_of(row: i32, column: i32) -> array<i32, {{ kinds | length + 1 }}> {
    rest = u32(row);
{% for at in range(kinds | length - 1) | reverse %}
    let place{{ at }} = next(u.lines[{{ at }}].writes);
{% endfor %}
    return array({% for at in range(kinds | length - 1) %}place{{ at }}, {% endfor %}column, i32(rest));
}

fn target_plane(row: i32, column: i32) -> i32 {
    return plane_of(row, u.target_rows, column);
}
