// What `wide.wgsl` offers, in f64, whose range holds small whole powers of any f32. On a CPU that
// takes a third of the instructions.
alias State = f64;

// Denormals are read and written as integers, since conversions may flush them.
const DENORMALS_IN_ONE = {{ 2.0 ** 149 }}lf;

fn wide(value: Real) -> State {
    let bits = bitcast<u32>(value);
    let size = bits & 0x7fffffffu;
    let units = bitcast<f32>(bitcast<u32>(f32(i32(size))) | (bits ^ size));
    let is_denormal = size < 0x800000u;
    return f64(select(value, units, is_denormal)) * select(1.0lf, 1.0 / DENORMALS_IN_ONE, is_denormal);
}

fn narrowed(state: State) -> Real {
    let bits = bitcast<u32>(f32(state));
    // Doubles from 2^-97 up are spaced as f32's denormals are, so the addition rounds for us.
    let denormal = halves(bitcast<u64>(abs(state) + {{ 2.0 ** -97 }}lf)).x | (bits & 0x80000000u);
    return bitcast<f32>(select(bits, denormal, (bits & 0x7fffffffu) < 0x800000u));
}

fn times(a: State, b: State) -> State {
    return a * b;
}

{% for name, power in (("inner_power", arithmetic.inner), ("outer_power", arithmetic.outer)) if power %}
{% set q = power.slope * arithmetic.p + power.shift %}
fn {{ name }}(given: Real, plane: i32) -> State {
    let size = bitcast<u32>(given) & 0x7fffffffu;
{% if power.floor is none %}
    let is_floored = false;
    let value = wide(given);
{% else %}
    let is_floored = (size <= 0x7f800000u) & (given < real_of({{ name }}_floor_bits()));
    let value = wide(select(given, real_of({{ name }}_floor_bits()), is_floored));
{% endif %}
    let base = {{ "value" if power.sign == "plain" else "abs(value)" }};
    var power = {{ "1.0lf / " if q < 0 else "" }}({{ (["base"] * (q | abs)) | join(" * ") or "1.0lf" }});
{% if power.sign == "odd" %}
    power = select(power, -power, value < 0.0);
{% endif %}
{% if power.gated or q < 0 or (q == 0 and power.sign == "odd") %}
    power = masked(power, (size != 0u) | is_floored);
{% endif %}
    return {{ "masked(power, !is_floored)" if power.gated else "power" }};
}

{% endfor %}
fn root(sum: State, plane: i32) -> State {
{% if arithmetic.p == 1 %}
    return sum;
{% elif arithmetic.p == 3 %}
    // Whole threes come off the exponent, and f32 finds the root of what is left.
    let bits = bitcast<u64>(sum);
    let high = halves(bits).y;
    let threes = (high >> 20u) / 3u;
    let rest = f32(bitcast<f64>(bits + (u64(1023u - 3u * threes) << 52u)));
    let root = f64(exp2(log2(rest) / 3.0)) * bitcast<f64>(u64(threes + 682u) << 52u);
    // 0, infinity and NaN are their own square roots too, and a negative sum has neither root.
    let special = select(sqrt(sum), abs(sum), high == 0xfff00000u);
    return select(special, root, high - 1u < 0x7fefffffu);
{% else %}
    return {{ "sqrt(sum)" if arithmetic.p == 2 else "sqrt(sqrt(sum))" }};
{% endif %}
}

fn identity() -> State {
    return 0.0;
}

fn is_empty(state: State) -> bool {
    return state == 0.0;
}

fn combine(a: State, b: State) -> State {
    return a + b;
}

fn divided(state: State, divisor: Real) -> State {
    return state / f64(divisor);
}

fn averaged(state: State) -> State {
    return state * (1.0 / f64(real_of(divisor_bits())));
}

fn to_carry(state: State) -> Carry {
    return halves(bitcast<u64>(state));
}

fn from_carry(carry: Carry) -> State {
    return bitcast<f64>(joined(carry));
}
