// What a reducer gets unless it defines its own. `parts/reducer.wgsl` says what each must do.
@default alias State = Real;

@default fn from_value(value: Real) -> State {
    return value;
}

@default fn to_value(state: State) -> Real {
    return state;
}

@default fn masked(state: State, keep: bool) -> State {
    return select(identity(), state, keep);
}

@default fn to_carry(state: State) -> Carry {
    return {{ "to_raw" if is_double else "bitcast<Carry>" }}(state);
}

@default fn from_carry(carry: Carry) -> State {
    return {{ "from_raw" if is_double else "bitcast<State>" }}(carry);
}

@default fn from_cell(cell: Cell, plane: i32) -> State {
    return from_value(decode_x(cell.x));
}

@default fn to_result(state: State, side: SideInputs, plane: i32) -> Result {
    let divisor = {{ "Real(max(side.counts, 1u))" if "counts" in formats.sides else "real_of(divisor_bits())" }};
    return Result(encode_y(to_value(state) / divisor));
}

@default fn at_tap(state: State, tap: i32) -> State {
    return state;
}

@default fn merge(a: State, b: State) -> State {
    return combine(a, b);
}

@default fn pinned(state: State) -> State {
    return state;
}

{% if padded and "fn padding(" not in reducer_source %}
// Found once for each thread, by doubling, since `padding` itself must have no loop.
var<private> padding_state: State;

fn prepare_thread() {
    padding_state = identity();
    var doubled = {{ "from_value(real_of(padding_bits()))" if arithmetic.values.kind == "float" else "padding_bits()" }};
    for (var left = u.padding_cells; left > 0; left >>= 1u) {
        padding_state = combine(padding_state, masked(doubled, (left & 1) == 1));
        doubled = combine(doubled, doubled);
    }
}

fn padding(plane: i32) -> State {
    return padding_state;
}
{% endif %}
