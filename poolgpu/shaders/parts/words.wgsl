// A word is what one load or store moves: 32, 64 or 128 bits. Whatever type an array has for it,
// shaders handle it as a vec4<u32> whose unused parts are 0. The widest partial results take two
// such vectors, and are handled as they are.
alias Word32 = u32;

fn from_word32(w: Word32) -> vec4<u32> {
    return vec4(w, 0u, 0u, 0u);
}

fn to_word32(w: vec4<u32>) -> Word32 {
    return w.x;
}

{% if u64 %}
alias Word64 = u64;
alias Word128 = vec2<u64>;

fn halves(bits: u64) -> vec2<u32> {
    return vec2(u32(bits), u32(bits >> 32u));
}

fn joined(bits: vec2<u32>) -> u64 {
    return u64(bits.x) | (u64(bits.y) << 32u);
}

{% else %}
alias Word64 = vec2<u32>;
alias Word128 = vec4<u32>;

{% endif %}
fn from_word64(w: Word64) -> vec4<u32> {
    return vec4({{ "halves(w)" if u64 else "w" }}, 0u, 0u);
}

fn to_word64(w: vec4<u32>) -> Word64 {
    return {{ "joined(w.xy)" if u64 else "w.xy" }};
}

fn from_word128(w: Word128) -> vec4<u32> {
    return {{ "vec4(halves(w.x), halves(w.y))" if u64 else "w" }};
}

fn to_word128(w: vec4<u32>) -> Word128 {
    return {{ "vec2(joined(w.xy), joined(w.zw))" if u64 else "w" }};
}
{% if views | selectattr("word_bits", "eq", 256) | list or arithmetic.carry.bits == 256 %}

struct Word256 {
    low: vec4<u32>,
    high: vec4<u32>,
}
{% endif %}
