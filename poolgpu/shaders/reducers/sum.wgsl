// Sums and averages of floats, and their transposes.
{% import "parts/arrays.wgsl" as arrays %}
{% set real = arithmetic.real %}
alias State = Real;

fn identity() -> State {
    return 0.0;
}

fn only(state: State, keep: bool) -> State {
    return select(identity(), state, keep);
}

fn combine(a: State, b: State) -> State {
    return a + b;
}

fn at_tap(state: State, tap: i32) -> State {
    return state;
}

fn divided(state: State, count: Real) -> State {
    return state / count;
}

fn padding(plane: i32) -> State {
    return real_of(padding_bits()) * Real(u.padding_cells);
}

{% if "x" in formats.sources %}
fn enter(cell: Cell, plane: i32) -> State {
    let value = from_{{ formats.sources.x.name }}(cell.x);
    return value{{ " / Real(max(cell.counts, 1u))" if "counts" in formats.sources else "" }};
}

{% endif %}
{% if "y" in formats.targets %}
fn finish(state: State, side: Side, plane: i32) -> Result {
    let divisor = {{ "Real(max(side.counts, 1u))" if "counts" in formats.sides else "real_of(divisor_bits())" }};
    return Result(to_{{ formats.targets.y.name }}(state / divisor));
}

{% endif %}
fn suspend(state: State) -> {{ arrays.raw(real) }} {
    return to_{{ real.name }}(state);
}

fn resume(carry: {{ arrays.raw(real) }}) -> State {
    return from_{{ real.name }}(carry);
}
