// The pass's arrays. An element is its raw bits: a u32, or a vector of them if it is wider. An array
// called `x` is read with `x_at(row, column)`, or a word at a time with `x_word(row, word)`.
{% include "parts/words.wgsl" %}

{% for view in views %}
{% set name, bits = view.name, view.format.bits %}
{% set type = "atomic<i32>" if name in atomics else ("atomic<Word%d>" if view.is_shared else "Word%d") % (view.word_bits * (1 + view.is_paired)) %}
{% set word = "Word256" if bits == 256 else "vec4<u32>" %}
@group(0) @binding({{ loop.index }}) var<storage, read_write> {{ name }}_data: array<{{ type }}>;

{% if name == "winners" %}
const NO_WINNER = {{ hex(2 ** bits - 1) }};

{% endif %}
fn {{ name }}_index(row: i32, word: i32) -> u32 {
    return u32(row * u.{{ name }}_pitch + word);
}

{% if view.is_paired %}
fn {{ name }}_pair(pair: i32) -> vec4<u32> {
    return from_word128({{ name }}_data[u32(pair)]);
}

fn {{ name }}_word(row: i32, word: i32) -> vec4<u32> {
    let index = {{ name }}_index(row, word);
    let pair = {{ name }}_pair(i32(index >> 1u));
    return vec4(select(pair.xy, pair.zw, (index & 1u) == 1u), 0u, 0u);
}
{% else %}
fn {{ name }}_word(row: i32, word: i32) -> {{ word }} {
    return {{ "from_word%d" % view.word_bits if bits < 256 }}({{ name }}_data[{{ name }}_index(row, word)]);
}
{% endif %}

fn {{ name }}_store(row: i32, word: i32, w: {{ word }}) {
    {{ name }}_data[{{ name }}_index(row, word)] = {{ "to_word%d(w)" % view.word_bits if bits < 256 else "w" }};
}

fn {{ name }}_at(row: i32, column: i32) -> {{ view.format.raw }} {
{% if view.is_packed %}
    let bit = u32(column) * u32(u.{{ name }}_bits);
    let ones = ~0u >> u32(32 - u.{{ name }}_bits);
    let element = ({{ name }}_word(row, i32(bit >> 5u)).x >> (bit & 31u)) & ones;
    return select(element, NO_WINNER, element == ones);
{% else %}
    let w = {{ name }}_word(row, column >> {{ view.shift }}u);
{% if view.per_word == 1 %}
    return {{ view.element("w", 0) }};
{% elif bits == 64 %}
    return select(w.xy, w.zw, (column & 1) == 1);
{% else %}
    // Direct3D's FXC gets this wrong where it knows the column to be odd, so `u.zero` hides that.
    let bit = u32((column + u.zero) & {{ view.per_word - 1 }}) * {{ bits }}u;
    return ({{ "w.x" if view.word_bits == 32 else "w[bit >> 5u]" }} >> (bit & 31u)) & {{ hex(2 ** bits - 1) }};
{% endif %}
{% endif %}
}

{% if view.is_shared %}
fn {{ name }}_set(row: i32, word: i32, bits: u32) {
    atomicOr(&{{ name }}_data[{{ name }}_index(row, word)], bits);
}
{% endif %}

{% endfor %}
// One element of each source, of each side input, and of each target. WGSL has no empty struct.
{% for record, members in (("Cell", sources), ("SideInputs", sides), ("Result", targets)) %}
struct {{ record }} {
{% for view in members %}
    {{ view.name }}: {{ view.format.raw }},
{% else %}
    unused: u32,
{% endfor %}
}

{% endfor %}
fn load_cell(row: i32, column: i32) -> Cell {
    return Cell({% for view in sources %}{{ view.name }}_at(row, column), {% endfor %});
}

fn load_side_inputs(row: i32, column: i32) -> SideInputs {
    return SideInputs({% for view in sides %}{{ view.name }}_at(row, column), {% endfor %});
}

// Stores whole words, so `column` must be a multiple of GROUP. A launch that `stores_singly` has a
// GROUP of 1.
fn store_results(results: array<Result, GROUP>, row: i32, column: i32) {
{% if stores_singly %}
    store_result(results[0], row, column);
{% endif %}
{% for view in targets if not stores_singly %}
{% for word in result_words(view, group) %}
    if column + {{ loop.index0 * view.per_word }} < u.width {
        {{ view.name }}_store(row, (column >> {{ view.shift }}u) + {{ loop.index0 }}, {{ word }});
    }
{% endfor %}
{% endfor %}
}

// Stores one result, in a launch that `stores_singly`.
fn store_result(result: Result, row: i32, column: i32) {
{% for view in targets %}
{% set name = view.name %}
{% if view.is_shared %}
    let {{ name }}_width = u32({{ "u.%s_bits" % name if view.is_packed else view.format.bits }});
    let {{ name }}_bit = u32(column) * {{ name }}_width;
    let {{ name }}_element = result.{{ name }} & (~0u >> (32u - {{ name }}_width));
    {{ name }}_set(row, i32({{ name }}_bit >> 5u), {{ name }}_element << ({{ name }}_bit & 31u));
{% elif view.per_word == 1 %}
    {{ name }}_store(row, column, {{ view.word(["result." ~ name]) }});
{% endif %}
{% endfor %}
}
