// A float's parts and special values, by its bits, and powers and logarithms of two.
{% set digits, bias = (52, 1023) if is_double else (23, 127) %}
const DIGITS = {{ digits }}u;
const BIAS = {{ bias }};
const LARGEST: Real = {{ (2 - 2.0 ** -digits) * 2.0 ** bias }};

fn size_bits(value: Real) -> Bits {
    return bits_of(value) & (~Bits(0) >> 1u);
}

fn has_sign(value: Real) -> bool {
    return size_bits(value) != bits_of(value);
}

fn with_sign(value: Real, is_negative: bool) -> Real {
    return bitcast<Real>(bitcast<Bits>(value) ^ select(Bits(0), ~(~Bits(0) >> 1u), is_negative));
}

fn infinity_bits() -> Bits {
    return Bits(2 * BIAS + 1) << DIGITS;
}

fn infinity() -> Real {
    return real_from(infinity_bits());
}

fn not_a_number() -> Real {
    return real_from(infinity_bits() | (infinity_bits() >> 1u));
}

fn is_nan(value: Real) -> bool {
    return size_bits(value) > infinity_bits();
}

fn is_finite(value: Real) -> bool {
    return size_bits(value) < infinity_bits();
}

// From here to twice this, floats are the whole numbers, counted in their last bits. A sum with it
// stands in for a conversion to an integer, which llvmpipe makes for one thread at a time.
const COUNTING: Real = {{ 2.0 ** digits }};

// 2^n for a whole n up to BIAS, and 0 for any that is too small.
fn two_to(n: Real) -> Real {
    return bitcast<Real>(bitcast<Bits>(max(n, Real(-BIAS)) + (COUNTING + Real(BIAS))) << DIGITS);
}

{% if is_double %}
// The drivers' f64 logarithm and exponential are unusable, so these are series.
fn log_two(fraction: Real) -> Real {
    let is_high = fraction > 1.4142135623730951lf;
    let centred = select(fraction, fraction * 0.5, is_high);
    let t = (centred - 1.0) / (centred + 1.0);
    var sum = 0.0lf;
{% for n in range(21, 0, -2) %}
    sum = sum * (t * t) + {{ 1 / n }}lf;
{% endfor %}
    return sum * t * 2.8853900817779268lf + select(0.0lf, 1.0lf, is_high);
}

// For an exponent from -1/2 to 1/2.
fn exp_two(exponent: Real) -> Real {
    let t = exponent * 0.6931471805599453lf;
    var sum = 1.0lf;
{% for n in range(14, 0, -1) %}
    sum = 1.0 + sum * t * {{ 1 / n }}lf;
{% endfor %}
    return sum;
}
{% else %}
fn log_two(fraction: Real) -> Real {
    return log2(fraction);
}

fn exp_two(exponent: Real) -> Real {
    return exp2(exponent);
}
{% endif %}
