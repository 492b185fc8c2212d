// Sums and truncated averages of integers, as int64 in pairs of u32 so that every adapter runs them.
alias State = vec2<u32>;

fn identity() -> State {
    return State();
}

fn combine(a: State, b: State) -> State {
    let sum = a + b;
    return vec2(sum.x, sum.y + u32(sum.x < a.x));
}

fn negated(a: State) -> State {
    return combine(~a, vec2(1u, 0u));
}

fn is_negative(a: State) -> bool {
    return i32(a.y) < 0;
}

// Long division, which truncates toward 0.
fn quotient(a: State, b: State) -> State {
    let divisor = select(b, negated(b), is_negative(b));
    var bits = select(a, negated(a), is_negative(a));
    var remainder = State();
    for (var turn = 0; turn < 64; turn++) {
        remainder = combine(remainder, remainder) | vec2(bits.y >> 31u, 0u);
        let less = combine(remainder, negated(divisor));
        remainder = select(less, remainder, is_negative(less));
        bits = combine(bits, bits) | vec2(u32(!is_negative(less)), 0u);
    }
    return select(bits, negated(bits), is_negative(a) != is_negative(b));
}

fn from_cell(cell: Cell, plane: i32) -> State {
{% set format = formats.sources.get("x", arithmetic.values) %}
{% if format.bits == 64 %}
    return cell.x;
{% elif format.kind == "signed" %}
    let value = i32(cell.x << {{ 32 - format.bits }}u) >> {{ 32 - format.bits }}u;
    return bitcast<State>(vec2(value, value >> 31u));
{% else %}
    return vec2(cell.x, 0u);
{% endif %}
}

fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
{% if "counts" not in formats.sides %}
    let divisor = divisor_bits();
{% elif formats.sides.counts.bits == 64 %}
    let divisor = side.counts;
{% else %}
    let divisor = vec2(max(side.counts, 1u), 0u);
{% endif %}
    if all(divisor == vec2(1u, 0u)) {
        return Result(state);
    }
    return Result(quotient(state, divisor));
}
