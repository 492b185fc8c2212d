// Lp and GeM: a root of a sum of powers.
{% include "parts/wide.wgsl" %}

fn padding(plane: i32) -> State {
    let one = inner_power(real_of(padding_bits()), plane);
    return State(one.fraction * Real(u.padding_cells), one.scale);
}

{% if "x" in formats.sources %}
fn enter(cell: Cell, plane: i32) -> State {
    return inner_power(from_{{ formats.sources.x.name }}(cell.x), plane);
}

{% endif %}
{% if "y" in formats.targets %}
fn finish(state: State, side: Side, plane: i32) -> Result {
    let sum = averaged(state);
    let p = exponent(plane);
    let parts = widened(sum.fraction);
    let scale = parts.scale + sum.scale;
    let whole = floor(scale / p);
{% if reducer.p == 1 %}
    let ordinary = State(parts.fraction, scale);
{% elif reducer.p == 2 %}
    let ordinary = State(sqrt(parts.fraction * two_to(scale - 2.0 * whole)), whole);
{% else %}
    let left = (scale - whole * leading(p)) - whole * (p - leading(p));
    let ordinary = wide_exp(whole, (left + log_two(parts.fraction)) / p);
{% endif %}
    let size = unless_special(ordinary, sum.fraction, special_power(sum.fraction, p));
    // A sum is negative only for an odd p, and then has a root only if p is 1 or -1.
    let root = signed_power(size, sum.fraction, select(Real(0.5), p, abs(p) == 1.0));
    return Result(to_{{ formats.targets.y.name }}(narrowed(only(root, !is_empty(state)))));
}
{% endif %}
