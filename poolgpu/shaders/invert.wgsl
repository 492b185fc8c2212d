// invert: finds the last place that names each cell. In the first pass a thread starts one cell at
// -1, or at what `prior` holds. In the second it offers one place to its cell, with an atomic maximum,
// which gives the same result in any order. `y` holds the cells from `begin` on.
{% include "parts/pass.wgsl" %}

fn run_thread() {
    let line = u.lines[0];
    let column = next(u.columns);
    let row = i32(rest);
    let pitch = 2 * u.y_pitch;
    if u.is_first == 1 {
        atomicStore(&y_data[row * pitch + column], {{ "i32(prior_at(row, column))" if "prior" in formats.sides else "-1" }});
        return;
    }
    let index = index_at(row, column);
{% if formats.sources.index.bits == 64 %}
    let cell = select(-1, i32(index.x) - line.begin, index.y == 0u && i32(index.x) >= 0);
{% else %}
    let cell = select(-1, i32(index) - line.begin, i32(index) >= 0);
{% endif %}
    if u32(cell) < u32(line.size) {
{% if kinds | length == 1 %}
        atomicMax(&y_data[row * pitch + cell], line.skip + column);
{% else %}
        atomicMax(&y_data[(row / line.out * line.size + cell) * pitch + column], line.skip + row % line.out);
{% endif %}
    }
}
