{# What every pass begins with: its uniforms, its arrays, and its thread's number. #}
{% import "parts/arrays.wgsl" as arrays %}
struct Line {
{% for field in line_fields %}
    {{ field }}: i32,
{% endfor %}
}

struct Uniforms {
    lines: array<Line, {{ kinds | length }}>,
{% if shares | select | list %}
    shares: array<Line, {{ kinds | length }}>,
{% endif %}
{% for field in fields %}
    {{ field }}: i32,
{% endfor %}
}

@group(0) @binding(0) var<uniform> u: Uniforms;

{% if u64 %}
fn halves(bits: u64) -> vec2<u32> {
    return vec2(u32(bits), u32(bits >> 32u));
}

fn joined(bits: vec2<u32>) -> u64 {
    return u64(bits.x) | (u64(bits.y) << 32u);
}

{% endif %}
{% for view in views %}
{% if view.name in atomics %}
@group(0) @binding({{ loop.index }}) var<storage, read_write> {{ view.name }}_data: array<atomic<i32>>;
{% else %}
{{ arrays.declare(view, loop.index, u64) }}
{% endif %}
{% endfor %}

{% for name in numbers %}
fn {{ name }}_bits() -> vec2<u32> {
    return bitcast<vec2<u32>>(vec2(u.{{ name }}_low, u.{{ name }}_high));
}

{% endfor %}
{% if has_cheap_f64 %}
// The whole part of a number from 0 up. llvmpipe divides integers, and converts floats to them, for
// one thread at a time, but it can add for all at once.
fn whole_part(value: f64) -> i32 {
    return i32(halves(bitcast<u64>(floor(value) + {{ 2.0 ** 52 }}lf)).x);
}

{% endif %}
// The quotient and remainder, for `a` from 0 up.
fn divide(a: i32, b: i32) -> vec2<i32> {
{% if has_cheap_f64 %}
    let quotient = whole_part((f64(a) + 0.5) * (1.0 / f64(b)));
{% else %}
    let quotient = i32(u32(a) / u32(b));
{% endif %}
    return vec2(quotient, a - quotient * b);
}

// The part of the thread's number that `next` has not yet taken.
var<private> rest: u32;

// Whether this thread has work. A dispatch runs `u.threads` of the pass's threads.
fn start_thread(id: vec3<u32>) -> bool {
    rest = id.y * u32(u.grid_width) + id.x;
{% if lockstep %}
{% set run = 128 %}
    // Threads in lockstep take numbers {{ run }} apart, and those that run next go on from where they
    // end. A CPU's prefetcher then sees a few long streams instead of many short ones.
    let first = rest & ~{{ run * lockstep - 1 }}u;
    let spread = first + rest % {{ lockstep }}u * {{ run }}u + rest / {{ lockstep }}u % {{ run }}u;
    rest = select(rest, spread, first + {{ run * lockstep }}u <= u32(u.threads));
{% endif %}
    let has_work = rest < u32(u.threads);
    rest += u32(u.first_thread);
    return has_work;
}

// The thread's place along its next dimension, innermost first.
fn next(count: i32) -> i32 {
    let parts = divide(i32(rest), count);
    rest = u32(parts.x);
    return parts.y;
}

// The first of the `group` neighbouring columns that the thread makes.
fn next_columns(group: i32) -> i32 {
    return next((u.width + group - 1) / group) * group;
}
