// Where windows lie. `PassAxis` in Python gives the fields' meaning.

// The sources of one target: `count` of them from `first`, the axis's `step` apart. `tap` is the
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

fn clipped(axis: Axis, start: i32) -> Run {
    let skipped = ceil_div(axis.low - start, axis.dilation);
    let reached = min(axis.kernel, ceil_div(axis.high - start, axis.dilation));
    return Run(start + skipped * axis.dilation, max(reached - skipped, 0), skipped);
}

// Each `<kind>_window` gives the cells of window `o`, and each `<kind>_cover` the windows that hold
// cell `i`. `dense` is `sliding` without dilation, which saves the divisions.

fn dense_window(axis: Axis, o: i32, plane: i32) -> Run {
    let start = o * axis.stride - axis.begin;
    let first = max(start, axis.low);
    return Run(first, max(min(start + axis.kernel, axis.high) - first, 0), first - start);
}

fn dense_cover(axis: Axis, i: i32, plane: i32) -> Run {
    let at = i + axis.begin;
    let first = ceil_div(at - (axis.kernel - 1) * axis.dilation, axis.stride);
    let end = min(ceil_div(at + 1, axis.stride), axis.out);
    return Run(first, max(end - first, 0), at - first * axis.stride);
}

fn sliding_window(axis: Axis, o: i32, plane: i32) -> Run {
    return clipped(axis, o * axis.stride - axis.begin);
}

// Of the windows whose span holds the cell, every `step`-th has a tap on it, or none has.
fn sliding_cover(axis: Axis, i: i32, plane: i32) -> Run {
    let spans = dense_cover(axis, i, plane);
    let divisor = axis.dilation / axis.step;
    let offset = divide(max(spans.tap, 0), divisor);
    let skipped = mul_div(offset.x, axis.inverse, axis.step).y;
    let count = select(0, ceil_div(spans.count - skipped, axis.step), offset.y == 0);
    return Run(spans.first + skipped, count, 0);
}

fn classes_window(axis: Axis, o: i32, plane: i32) -> Run {
    let parts = divide(o, axis.dilation);
    let start = parts.y + parts.x * axis.stride * axis.dilation;
    return clipped(axis, start - axis.begin);
}

fn adaptive_window(axis: Axis, o: i32, plane: i32) -> Run {
    let bounds = adaptive_bounds(axis.skip + o, axis.whole_size, axis.whole_out);
    return Run(bounds.x - axis.begin, bounds.y - bounds.x, 0);
}

fn adaptive_cover(axis: Axis, i: i32, plane: i32) -> Run {
    let bounds = adaptive_bounds(axis.begin + i, axis.whole_out, axis.whole_size) - axis.skip;
    let first = max(bounds.x, 0);
    return Run(first, max(min(bounds.y, axis.out) - first, 0), 0);
}

// `general` is `dense` or `adaptive`, as the uniforms say.

fn general_window(axis: Axis, o: i32, plane: i32) -> Run {
    var run = dense_window(axis, o, plane);
    if axis.whole_out > 0 {
        run = adaptive_window(axis, o, plane);
    }
    return run;
}

fn general_cover(axis: Axis, i: i32, plane: i32) -> Run {
    // The first value is for an axis with one window, and spares it the divisions.
    var run = Run(0, i32(u32(i + axis.begin) < u32(axis.kernel)), 0);
    if axis.whole_out > 0 {
        run = adaptive_cover(axis, i, plane);
    } else if axis.out > 1 {
        run = dense_cover(axis, i, plane);
    }
    return run;
}

// All the taps of a `general` window, whether they land on cells or not.
fn unclipped_window(axis: Axis, o: i32) -> Run {
    var run = Run(o * axis.stride - axis.begin, axis.kernel, 0);
    if axis.whole_out > 0 {
        run = adaptive_window(axis, o, 0);
    }
    return run;
}

fn listed_window(axis: Axis, o: i32, plane: i32) -> Run {
    return Run(i32(starts_at(plane, axis.skip + o)) - axis.begin, axis.kernel, 0);
}

// How many windows start before cell `i`.
fn listed_before(axis: Axis, i: i32, plane: i32) -> i32 {
    var bounds = vec2(0, axis.out);
    while bounds.x < bounds.y {
        let middle = (bounds.x + bounds.y) >> 1u;
        let is_before = listed_window(axis, middle, plane).first < i;
        bounds = select(vec2(bounds.x, middle), vec2(middle + 1, bounds.y), is_before);
    }
    return bounds.x;
}

fn listed_cover(axis: Axis, i: i32, plane: i32) -> Run {
    let first = listed_before(axis, i - axis.kernel + 1, plane);
    return Run(first, listed_before(axis, i + 1, plane) - first, 0);
}

{% for kind in kinds %}
{% set a = loop.index0 %}
fn window{{ a }}(o: i32, plane: i32) -> Run {
    return {{ kind }}_window(u.axes[{{ a }}], o, plane);
}

fn cover{{ a }}(i: i32, plane: i32) -> Run {
    return {{ kind }}_cover(u.axes[{{ a }}], i, plane);
}

// The position of tap 0 of window `o`, which may lie outside the cells.
fn start{{ a }}(o: i32, plane: i32) -> i32 {
    let run = window{{ a }}(o, plane);
    return run.first - run.tap * u.axes[{{ a }}].dilation;
}

{% endfor %}
// What a position along the source holds: the element at `at`, constant padding, or nothing.
struct Coord {
    at: i32,
    inside: bool,
    is_constant: bool,
}

{% for mode in modes %}
const {{ mode | upper }} = {{ loop.index0 }};
{% endfor %}

// Applies the bounds and the padding mode to a position.
fn locate(axis: Axis, position: i32) -> Coord {
    let inside = u32(position - axis.low) < u32(axis.high - axis.low);
{% if repeats_axis %}
    // One period is the axis and then, unless the padding is circular, its mirror image.
    let wraps = u.padding_mode == CIRCULAR;
    let ends = i32(u.padding_mode == REFLECT);
    let period = select(max(2 * (axis.reads - ends), 1), axis.reads, wraps);
    let steps = divide(max(position, -1 - position), period).y;
    let phase = select(steps, period - 1 - steps, position < 0);
    return Coord(select(min(phase, period - 1 + ends - phase), phase, wraps), inside, false);
{% elif padded %}
    let last = axis.reads - 1;
    var at = clamp(position, 0, last);
    let is_padding = at != position;
    let side = sign(position - at);
    let mirrored = 2 * at - position + select(0, side, u.padding_mode == SYMMETRIC);
    at = select(at, mirrored, (u.padding_mode == REFLECT) | (u.padding_mode == SYMMETRIC));
    at = select(at, position - side * axis.reads, u.padding_mode == CIRCULAR);
    // `&&` is a branch, and one for each cell of a tile takes some drivers minutes to compile.
    return Coord(at, inside, is_padding & (u.padding_mode == CONSTANT));
{% else %}
    return Coord(position, inside, false);
{% endif %}
}

// Flattens two coordinates into one. Each step of `outer` spans `count` of `inner`.
fn flattened(outer: Coord, count: i32, inner: Coord) -> Coord {
    let at = outer.at * count + inner.at;
    return Coord(at, outer.inside & inner.inside, outer.is_constant | inner.is_constant);
}

// A position that the caller knows to be inside.
fn unchecked(at: i32) -> Coord {
    return Coord(at, true, false);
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

// Splits the target at `row` and `column` into its place along each axis, and then its outer index.
fn places_of(row: i32, column: i32) -> array<i32, RANK + 1> {
    var places: array<i32, RANK + 1>;
    places[RANK - 1] = column;
    thread_number = u32(row);
    @unroll for (var a = RANK - 2; a >= 0; a--) {
        places[a] = next_coord(u.axes[a].writes);
    }
    places[RANK] = i32(thread_number);
    return places;
}

fn target_plane(row: i32, column: i32) -> i32 {
    return plane_of(row, u.target_rows, column);
}

// The cell that `winner` names, along each axis, for the window at `places`.
fn winner_cell(winner: u32, places: array<i32, RANK + 1>, plane: i32) -> array<i32, RANK> {
    thread_number = winner & 0x7fffffffu;
    var taps: array<i32, RANK>;
    @unroll for (var a = RANK - 1; a >= 1; a--) {
        taps[a] = next_coord(u.axes[a].kernel);
    }
    taps[0] = i32(thread_number);
    return array(
{% for at in range(rank) %}
        start{{ at }}(places[{{ at }}], plane) + taps[{{ at }}] * u.axes[{{ at }}].dilation,
{% endfor %}
    );
}
