// Integer division. `divide(a, b)` gives the quotient and the remainder, for `a` from 0 up.
// `mul_div(a, b, c)` gives those of a * b / c. Each is below 2^30, but the product may pass 32 bits.

// The quotient rounded up, or 0 for a negative `a`.
fn ceil_div(a: i32, b: i32) -> i32 {
    let parts = divide(max(a, 0), b);
    return parts.x + min(parts.y, 1);
}

// The quotient and remainder of `a` by `b`, from a quotient that is at most 1 off. `a` may have
// overflowed.
fn corrected(a: i32, near: i32, b: i32) -> vec2<i32> {
    let left = a - near * b;
    let quotient = near + i32(left >= b) - i32(left < 0);
    return vec2(quotient, a - quotient * b);
}

{% if has_cheap_f64 %}
// The whole part of a number from 0 up, found by adding 2^52. llvmpipe divides integers, and
// converts floats to them, for one thread at a time, but it can add for all at once.
fn whole_part(value: f64) -> i32 {
    return i32(halves(bitcast<u64>(floor(value) + 4503599627370496.0lf)).x);
}

fn divide(a: i32, b: i32) -> vec2<i32> {
    let quotient = whole_part((f64(a) + 0.5) * (1.0 / f64(b)));
    return vec2(quotient, a - quotient * b);
}

fn mul_div(a: i32, b: i32, c: i32) -> vec2<i32> {
    return corrected(a * b, whole_part(f64(a) * (f64(b) / f64(c))), c);
}
{% else %}
fn divide(a: i32, b: i32) -> vec2<i32> {
    let quotient = i32(u32(a) / u32(b));
    return vec2(quotient, a - quotient * b);
}

// Divides an `a` that may have overflowed, given an estimate of its true value.
fn divide_near(a: i32, estimate: f32, b: i32) -> vec2<i32> {
    let inverse = 1.0 / f32(b);
    let rough = i32(min(estimate * inverse, 2147483520.0));
    return corrected(a, rough + i32(floor(f32(a - rough * b) * inverse)), b);
}

// In two halves of `b`, so that each estimate's error stays within 32 bits.
fn mul_div(a: i32, b: i32, c: i32) -> vec2<i32> {
    let upper = b >> 15u;
    let lower = b & 0x7fff;
    let high = divide_near(a * upper, f32(a) * f32(upper), c);
    let low = divide_near((high.y << 15u) + a * lower, f32(high.y) * 32768.0 + f32(a) * f32(lower), c);
    return vec2((high.x << 15u) + low.x, low.y);
}
{% endif %}
