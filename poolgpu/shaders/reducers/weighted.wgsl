// The derivatives of a norm: a sum of `x` times a power of `base`, times a power of `factor`.
// Where either power is 0 by rule, so is the product, whatever the other holds.
{% include "parts/doubles.wgsl" if doubles else "parts/wide.wgsl" %}

fn at_tap(state: State, tap: i32) -> State {
    return state;
}

fn padding(plane: i32) -> State {
    return identity();
}

{% if "base" in formats.sources %}
fn enter(cell: Cell, plane: i32) -> State {
    let power = inner_power(from_{{ formats.sources.base.name }}(cell.base), plane);
{% if "x" in formats.sources %}
    return only(times(wide(from_{{ formats.sources.x.name }}(cell.x)), power), !is_empty(power));
{% else %}
    return power;
{% endif %}
}

{% endif %}
{% if "y" in formats.targets %}
fn finish(state: State, side: Side, plane: i32) -> Result {
    let power = outer_power(from_{{ formats.sides.factor.name }}(side.factor), plane);
    let product = only(times(averaged(state), power), !is_empty(state) & !is_empty(power));
    return Result(to_{{ formats.targets.y.name }}(narrowed(product)));
}
{% endif %}
