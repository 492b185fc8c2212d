// Keys of cells that have up to 32 bits. A `Raw` holds a cell's bits.
alias Raw = u32;
alias Key = i32;
const SIGN = {{ hex(2 ** (format.bits - 1)) }};
const WITHOUT_SIGN = SIGN - 1u;
const UNUSED_BITS = {{ 32 - format.bits }}u;
const LOWEST = Key(-0x7fffffff - 1);
const HIGHEST = Key(WITHOUT_SIGN);
const BELOW_HIGHEST = HIGHEST - 1;
// The result of a window with no cell.
const EMPTY = {{ hex(arithmetic.empty) }};

fn is_above(a: Key, b: Key) -> bool {
    return a > b;
}

fn key_of(raw: Raw) -> Key {
{% if format.kind == "float" %}
    let size = i32(raw & WITHOUT_SIGN);
    let sign = select(i32(raw << UNUSED_BITS) >> 31u, 0, IS_ABSOLUTE);
    let flipped = size ^ sign;
    let key = select(flipped - sign, sign - flipped, IS_DESCENDING);
    return select(key, HIGHEST, size > {{ format.infinity }});
{% elif format.kind == "signed" %}
    let key = i32(raw << UNUSED_BITS) >> UNUSED_BITS;
    return select(key, ~key, IS_DESCENDING);
{% else %}
    let key = i32(raw - SIGN);
    return select(key, ~key, IS_DESCENDING);
{% endif %}
}

fn unsigned_key(key: Key) -> vec2<u32> {
    return vec2(u32(key) + SIGN, 0u);
}

fn padding_raw() -> Raw {
    return padding_bits().x;
}
