{% import "parts/arrays.wgsl" as arrays %}
{% set format = arithmetic.values %}
{% set is_float, is_descending = format.kind == "float", reducer.prefers_least %}
// Signed integer keys that order cells as `{{ reducer.name }}` prefers them. Comparing floats would flush
// denormals and drop NaN. Both zeros have one key, and every NaN has the highest.
alias Raw = {{ arrays.raw(format) }};
{% if format.bits == 64 %}
// The high half is in y. The low half's top bit is flipped, so that it too compares as signed.
alias Key = vec2<i32>;
const LOWEST = Key(-0x7fffffff - 1);
const HIGHEST = Key(0x7fffffff);
const BELOW_HIGHEST = Key(0x7ffffffe, 0x7fffffff);

fn is_above(a: Key, b: Key) -> bool {
    return (a.y > b.y) | ((a.y == b.y) & (a.x > b.x));
}

fn key_of(raw: Raw) -> Key {
{% if is_float %}
    let size = vec2(raw.x, raw.y & 0x7fffffffu);
    let is_nan = (size.y | min(size.x, 1u)) > 0x7ff00000u;
    let is_negative = {{ "false" if reducer.is_absolute else "raw.y != size.y" }};
    let negated = vec2(0u - size.x, 0u - size.y - min(size.x, 1u));
    let bits = select(size, negated, is_negative != {{ is_descending | lower }});
    return select(bitcast<Key>(bits ^ vec2(0x80000000u, 0u)), HIGHEST, is_nan);
{% else %}
    let flips = vec2(0x80000000u, {{ "0u" if format.kind == "signed" else "0x80000000u" }});
    return {{ "~" if is_descending else "" }}bitcast<Key>(raw ^ flips);
{% endif %}
}
{% else %}
{% set sign_bit = 2 ** (format.bits - 1) %}
alias Key = i32;
const LOWEST = Key(-0x7fffffff - 1);
const HIGHEST = Key({{ sign_bit - 1 }});
const BELOW_HIGHEST = HIGHEST - 1;

fn is_above(a: Key, b: Key) -> bool {
    return a > b;
}

fn key_of(raw: Raw) -> Key {
{% if is_float %}
    let size = i32(raw & {{ hex(sign_bit - 1) }});
    let sign = {{ "0" if reducer.is_absolute else "i32(raw << %du) >> 31u" % (32 - format.bits) }};
    let key = {{ "sign - (size ^ sign)" if is_descending else "(size ^ sign) - sign" }};
    return select(key, HIGHEST, size > {{ format.infinity }});
{% elif format.kind == "signed" %}
    return {{ "~" if is_descending else "" }}(i32(raw << {{ 32 - format.bits }}u) >> {{ 32 - format.bits }}u);
{% else %}
    return {{ "~" if is_descending else "" }}i32(raw - {{ hex(sign_bit) }});
{% endif %}
}
{% endif %}

// The result of a window with no cell.
{% set empty = arithmetic.empty %}
{% if format.bits == 64 %}
const EMPTY = Raw({{ hex(empty % 2 ** 32) }}, {{ hex(empty // 2 ** 32) }});
{% else %}
const EMPTY = Raw({{ hex(empty) }});
{% endif %}

fn padding_raw() -> Raw {
    return padding_bits(){{ "" if format.bits == 64 else ".x" }};
}

fn result_of(raw: Raw, tap: i32, is_empty: bool) -> Result {
{% if "partial" in formats.targets %}
    return Result();
{% else %}
{% if reducer.is_absolute %}
    let value = raw & {{ "Raw(0xffffffffu, 0x7fffffffu)" if format.bits == 64 else hex(2 ** (format.bits - 1) - 1) }};
{% else %}
    let value = raw;
{% endif %}
    return Result(
        select(value, EMPTY, is_empty),
{% if "winners" in formats.targets %}
        select(u32(tap), {{ hex(2 ** formats.targets.winners.bits - 1) }}, is_empty),
{% endif %}
    );
{% endif %}
}
