// invert: finds the last place that names each cell. In the first pass a thread starts one cell at
// -1, or at what `prior` holds. In the second it offers one place to its cell, with an atomic maximum,
// which gives the same result in any order. `y` holds the cells from `begin` on.
{% include "parts/pass.wgsl" %}

fn run_thread() {
    let axis = u.axes[0];
    let column = next_coord(u.columns);
    let row = i32(thread_number);
    let pitch = 2 * u.y_pitch;
    if u.is_first == 1 {
        atomicStore(&y_data[row * pitch + column], {{ "i32(prior_at(row, column))" if "prior" in formats.sides else "-1" }});
        return;
    }
    let index = index_at(row, column);
{% if formats.sources.index.bits == 64 %}
    let cell = select(-1, i32(index.x) - axis.begin, index.y == 0u && i32(index.x) >= 0);
{% else %}
    let cell = select(-1, i32(index) - axis.begin, i32(index) >= 0);
{% endif %}
    if u32(cell) < u32(axis.size) {
{% if rank == 1 %}
        atomicMax(&y_data[row * pitch + cell], axis.skip + column);
{% else %}
        atomicMax(&y_data[(row / axis.out * axis.size + cell) * pitch + column], axis.skip + row % axis.out);
{% endif %}
    }
}
