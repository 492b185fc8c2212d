// The derivatives of a norm: a sum of `x` times a power of `base`, times a power of `factor`.
// Where either power is defined to be 0, so is the product, even if the other is infinite or NaN.
{% include "reducers/parts/doubles.wgsl" if doubles else "reducers/parts/wide.wgsl" %}

fn padding(plane: i32) -> State {
    return identity();
}

fn from_cell(cell: Cell, plane: i32) -> State {
    var power = inner_power(decode_base(cell.base), plane);
{% if "counts" in formats.sources %}
    power = divided(power, Real(max(cell.counts, 1u)));
{% endif %}
{% if "x" in formats.sources %}
    return masked(times(wide(decode_x(cell.x)), power), !is_empty(power));
{% else %}
    return power;
{% endif %}
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    let power = outer_power(decode_factor(side.factor), plane);
    let sum = {{ "divided(state, Real(max(side.counts, 1u)))" if "counts" in formats.sides else "state" }};
    let product = masked(times(averaged(sum), power), !is_empty(state) & !is_empty(power));
    return Result(encode_y(narrowed(product)));
}
