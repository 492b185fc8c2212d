// For a state of up to four floats, named in `state_fields`. A carry holds `reducer.state_values`.
fn as_vector(state: State) -> vec4<Real> {
    return vec4(state.{{ state_fields | join(", state.") }}{{ ", 0.0" * (4 - state_fields | length) }});
}

fn from_vector(v: vec4<Real>) -> State {
    return State(v.{{ "xyzw"[:state_fields | length] | join(", v.") }});
}

fn masked(state: State, keep: bool) -> State {
    return from_vector(select(as_vector(identity()), as_vector(state), keep));
}

{% set count = reducer.state_values %}
fn to_carry(state: State) -> Carry {
    let v = as_vector(state);
{% if count == 2 %}
    return Carry(to_raw(v.x), to_raw(v.y));
{% elif is_double %}
    return Carry(vec4(to_raw(v.x), to_raw(v.y)), vec4(to_raw(v.z), to_raw(v.w)));
{% else %}
    return bitcast<Carry>(v);
{% endif %}
}

fn from_carry(carry: Carry) -> State {
{% set parts = ("xy", "zw") if count == 2 else ("low.xy", "low.zw", "high.xy", "high.zw") %}
{% set fields = parts if is_double else "xyzw"[:count] %}
    return from_vector(vec4({% for field in fields %}from_raw(carry.{{ field }}), {% endfor %}{{ "0.0, 0.0" if count == 2 }}));
}
{% if "slopes" in formats.sides %}

// A window's *seed*: the state from which its slope at any cell follows.
fn slopes_of(side: SideInputs) -> Carry {
    return {{ "Carry(side.slopes, side.slopes_high)" if "slopes_high" in formats.sides else "side.slopes" }};
}
{% endif %}
