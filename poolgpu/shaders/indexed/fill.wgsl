// fill: a thread copies the cells that the mask keeps, and gives the others one value.
{% include "parts/pass.wgsl" %}

fn result_at(row: i32, column: i32) -> Result {
    let value = padding_bits(){{ ".x" if formats.targets.y.bits < 64 }};
    return Result(select(value, x_at(row, column), mask_at(row, column) != 0u));
}

{% include "parts/each.wgsl" %}
