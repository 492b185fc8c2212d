{# Bindings, and loads and stores of whole words. An element is its raw bits: a u32, or for a wider
   one a vector of them. A word is handled as a vec4<u32> whose unused parts are 0. #}

{% macro raw(format) %}{{ {64: "vec2<u32>", 128: "vec4<u32>"}.get(format.bits, "u32") }}{% endmacro %}

{% macro declare(view, binding, u64) %}
{% set name, bits, word = view.name, view.format.bits, view.word_bits %}
{% if word == 32 %}
  {% set type, unpack, pack = "u32", "vec4(w, 0u, 0u, 0u)", "w.x" %}
{% elif not u64 %}
  {% set type, unpack, pack = ("vec2<u32>", "vec4(w, 0u, 0u)", "w.xy") if word == 64 else ("vec4<u32>", "w", "w") %}
{% elif word == 64 %}
  {% set type, unpack, pack = "u64", "vec4(halves(w), 0u, 0u)", "joined(w.xy)" %}
{% else %}
  {% set type, unpack, pack = "vec2<u64>", "vec4(halves(w.x), halves(w.y))", "vec2(joined(w.xy), joined(w.zw))" %}
{% endif %}
@group(0) @binding({{ binding }}) var<storage, read_write> {{ name }}_data: array<{{ type }}>;

fn {{ name }}_index(row: i32, word: i32) -> u32 {
{% if view.band %}
{% set words = view.band // view.per_word %}
    let band = word >> {{ words.bit_length() - 1 }}u;
    return u32(row * u.{{ name }}_pitch + (band * u.{{ name }}_band_pitch + (word & {{ words - 1 }})));
{% else %}
    return u32(row * u.{{ name }}_pitch + word);
{% endif %}
}

fn {{ name }}_word(row: i32, word: i32) -> vec4<u32> {
    let w = {{ name }}_data[{{ name }}_index(row, word)];
    return {{ unpack }};
}

fn {{ name }}_store(row: i32, word: i32, w: vec4<u32>) {
    {{ name }}_data[{{ name }}_index(row, word)] = {{ pack }};
}

fn {{ name }}_at(row: i32, column: i32) -> {{ raw(view.format) }} {
    let w = {{ name }}_word(row, column >> {{ view.shift }}u);
{% if view.per_word == 1 %}
    return {{ part(view, "w", 0) }};
{% elif bits == 64 %}
    return select(w.xy, w.zw, (column & 1) == 1);
{% else %}
    // Direct3D's FXC gets this wrong where it knows the column to be odd, so `u.zero` hides that.
    let bit = u32((column + u.zero) & {{ view.per_word - 1 }}) * {{ bits }}u;
    return ({{ "w.x" if word == 32 else "w[bit >> 5u]" }} >> (bit & 31u)) & {{ hex(2 ** bits - 1) }};
{% endif %}
}
{% endmacro %}

{# Element `at` of `word`. #}
{% macro part(view, word, at) %}
{% set bits = view.format.bits %}
{% if bits == 128 %}{{ word }}
{%- elif bits == 64 %}{{ word }}.{{ ("xy", "zw")[at] }}
{%- elif bits == 32 %}{{ word }}.{{ "xyzw"[at] }}
{%- else %}({{ word }}.{{ "xyzw"[at * bits // 32] }} >> {{ at * bits % 32 }}u) & {{ hex(2 ** bits - 1) }}
{%- endif %}
{% endmacro %}

{# A struct with one element of each view. WGSL has no empty struct. #}
{% macro record(name, views) %}
struct {{ name }} {
{% for view in views %}
    {{ view.name }}: {{ raw(view.format) }},
{% else %}
    unused: u32,
{% endfor %}
}

fn load_{{ name | lower }}(row: i32, column: i32) -> {{ name }} {
    return {{ name }}({% for view in views %}{{ view.name }}_at(row, column), {% endfor %});
}
{% endmacro %}

{# Defines `<name><c>`, the record at `column + c`, for each c in `columns`. `column` is `phase`
   past a multiple of `align`, which tells where in its words each element lies. #}
{% macro load_run(type, views, name, row, column, columns, align, phase=0) %}
{% for view in views if align % view.per_word == 0 %}
{% for word in view.words(columns, phase) %}
    let {{ name }}_{{ view.name }}{{ word }} = {{ view.name }}_word({{ row }}, ({{ column }} >> {{ view.shift }}u) + {{ word }});
{% endfor %}
{% endfor %}
{% for c in columns %}
    let {{ name }}{{ c }} = {{ type }}(
{%- for view in views %}
{% set at = c + phase % view.per_word %}
{% if align % view.per_word == 0 %}{{ part(view, name ~ "_" ~ view.name ~ at // view.per_word, at % view.per_word) }}
{%- else %}{{ view.name }}_at({{ row }}, {{ column }} + {{ c }})
{%- endif %}{{ "" if loop.last else ", " }}
{%- endfor %});
{% endfor %}
{% endmacro %}

{# Stores `count` results, `<name>0` and on, from `column`, which starts a word of every view. #}
{% macro store_run(views, name, row, column, count) %}
{% for view in views %}
{% set bits = view.format.bits %}
{% for word in range(count) | batch(view.per_word) %}
    if {{ column }} + {{ word[0] }} < u.width {
        {{ view.name }}_store({{ row }}, ({{ column }} >> {{ view.shift }}u) + {{ loop.index0 }}, vec4(
{%- for lane in word | batch([1, 32 // bits] | max) %}
{% for c in lane %}
{% if loop.first %}{{ name }}{{ c }}.{{ view.name }}
{%- else %} | ({{ name }}{{ c }}.{{ view.name }} << {{ loop.index0 * bits }}u)
{%- endif %}
{% endfor %}{{ "" if loop.last else ", " }}
{%- endfor %}{{ ", 0u" * (4 - view.word_bits // 32) }}));
    }
{% endfor %}
{% endfor %}
{% endmacro %}
