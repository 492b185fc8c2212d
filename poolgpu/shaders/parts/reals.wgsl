// Floats of each format, to and from the type that sums are made in.
alias Real = f{{ arithmetic.real.bits }};
alias Bits = u{{ arithmetic.real.bits }};

// Under fast math, as on Metal, a compiler may regroup sums and assume that no float is NaN or
// infinite. It cannot know that `u.zero` is 0, so it can do neither through these three.
fn bits_of(value: Real) -> Bits {
    return bitcast<Bits>(value) ^ Bits(u.zero);
}

fn real_from(bits: Bits) -> Real {
    return bitcast<Real>(bits ^ Bits(u.zero));
}

fn rounded(value: Real) -> Real {
    return bitcast<Real>(bits_of(value));
}

// `from_raw` and `to_raw` turn an array's element into a Real and back, and `real_of` reads a uniform.
fn from_raw(bits: {{ arithmetic.real.raw }}) -> Real {
    return {{ "bitcast<f64>(joined(bits))" if is_double else "bitcast<f32>(bits)" }};
}

fn to_raw(value: Real) -> {{ arithmetic.real.raw }} {
    return {{ "halves(bitcast<u64>(value))" if is_double else "bitcast<u32>(value)" }};
}

fn real_of(bits: vec2<u32>) -> Real {
    return from_raw(bits{{ ".x" if not is_double }});
}

fn from_bfloat16(bits: u32) -> Real {
    return bitcast<f32>(bits << 16u);
}

// Rounds to nearest, ties to even.
fn to_bfloat16(value: Real) -> u32 {
    let bits = bits_of(value);
    let nearest = (bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u;
    return select(nearest, 0x7fc0u, (bits & 0x7fffffffu) > 0x7f800000u);
}

fn from_float16(bits: u32) -> Real {
    return unpack2x16float(bits).x;
}

// `pack2x16float` leaves rounding and overflow to the driver.
fn to_float16(value: Real) -> u32 {
    let bits = bits_of(value);
    let size = bits & 0x7fffffffu;
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    // Floats from 0.5 to 1 are spaced as the denormal halves are, so the addition rounds for us.
    let denormal = bitcast<u32>(abs(value) + 0.5) - 0x3f000000u;
    let finite = select(normal, denormal, size < 0x38800000u);
    return select(finite, 0x7e00u, size > 0x7f800000u) | ((bits >> 16u) & 0x8000u);
}

// For an array of floats called `x`, `decode_x` gives an element's value, and `encode_x` its bits.
{% for view in views if view.format.kind == "float" %}
{% set format = "raw" if view.format == arithmetic.real else view.format.name %}
fn decode_{{ view.name }}(bits: {{ view.format.raw }}) -> Real {
    return from_{{ format }}(bits);
}

fn encode_{{ view.name }}(value: Real) -> {{ view.format.raw }} {
    return to_{{ format }}(value);
}

{% endfor %}
