// gather: a thread copies the cell that an index names. `x` holds the cells from `begin` on; an
// index of any other keeps what `prior` holds, or gives 0.
{% include "parts/pass.wgsl" %}

fn result_at(row: i32, column: i32) -> Result {
    let axis = u.axes[0];
    let cell = i32(index_at(row, column)) - axis.begin;
    if u32(cell) >= u32(axis.size) {
        return Result({{ "prior_at(row, column)" if "prior" in formats.sides else "" }});
    }
    return Result(x_at({{ "row, cell" if rank == 1 else "row / axis.out * axis.size + cell, column" }}));
}

{% include "parts/each.wgsl" %}
