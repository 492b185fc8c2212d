// Keys of 64-bit cells. A `Raw` holds a cell's bits, with the high half in y. In a key the low half's
// top bit is flipped, so that it too compares as signed.
alias Raw = vec2<u32>;
alias Key = vec2<i32>;
const WITHOUT_SIGN = Raw(0xffffffffu, 0x7fffffffu);
const LOWEST = Key(-0x7fffffff - 1);
const HIGHEST = Key(0x7fffffff);
const BELOW_HIGHEST = Key(0x7ffffffe, 0x7fffffff);
// The result of a window with no cell.
const EMPTY = Raw({{ hex(arithmetic.empty % 2 ** 32) }}, {{ hex(arithmetic.empty // 2 ** 32) }});

fn is_above(a: Key, b: Key) -> bool {
    return (a.y > b.y) | ((a.y == b.y) & (a.x > b.x));
}

fn key_of(raw: Raw) -> Key {
{% if format.kind == "float" %}
    let size = raw & WITHOUT_SIGN;
    let is_nan = (size.y | min(size.x, 1u)) > 0x7ff00000u;
    let is_negative = (raw.y != size.y) & !IS_ABSOLUTE;
    let negated = vec2(0u - size.x, 0u - size.y - min(size.x, 1u));
    let bits = select(size, negated, is_negative != IS_DESCENDING);
    return select(bitcast<Key>(bits ^ vec2(0x80000000u, 0u)), HIGHEST, is_nan);
{% else %}
    let flips = vec2(0x80000000u, {{ "0u" if format.kind == "signed" else "0x80000000u" }});
    return bitcast<Key>(raw ^ select(flips, ~flips, IS_DESCENDING));
{% endif %}
}

fn unsigned_key(key: Key) -> vec2<u32> {
    return bitcast<vec2<u32>>(key) ^ vec2(0x80000000u);
}

fn padding_raw() -> Raw {
    return padding_bits();
}
