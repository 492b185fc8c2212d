// Lp and GeM: a root of a sum of powers.
{% include "parts/doubles.wgsl" if doubles else "parts/wide.wgsl" %}

fn at_tap(state: State, tap: i32) -> State {
    return state;
}

fn padding(plane: i32) -> State {
    return times(inner_power(real_of(padding_bits()), plane), wide(Real(u.padding_cells)));
}

{% if "x" in formats.sources %}
fn enter(cell: Cell, plane: i32) -> State {
    return inner_power(from_{{ formats.sources.x.name }}(cell.x), plane);
}

{% endif %}
{% if "y" in formats.targets %}
fn finish(state: State, side: Side, plane: i32) -> Result {
    let norm = only(root(averaged(state), plane), !is_empty(state));
    return Result(to_{{ formats.targets.y.name }}(narrowed(norm)));
}
{% endif %}
