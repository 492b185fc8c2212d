// What every pass begins with: its uniforms, its arrays, and the entry point. That calls the
// shader's own `run_thread()`. `_preprocess.py` explains `@unroll` and `@default`.
const WORKGROUP = {{ workgroup }};
// The neighbouring results that a thread stores at a time.
const GROUP = {{ group }};
const RANK = {{ rank }};

struct Axis {
{% for field in axis_fields %}
    {{ field }}: i32,
{% endfor %}
}

struct Uniforms {
    axes: array<Axis, RANK>,
{% if divisor_axes | select | list %}
    divisor_axes: array<Axis, RANK>,
{% endif %}
{% for field in fields %}
    {{ field }}: i32,
{% endfor %}
}

{% if copies_uniforms %}
// llvmpipe reads a uniform anew at each turn of a loop, and a general shader's loops read many.
@group(0) @binding(0) var<uniform> given: Uniforms;
var<private> u: Uniforms;
{% else %}
@group(0) @binding(0) var<uniform> u: Uniforms;
{% endif %}

{% for name in numbers %}
fn {{ name }}_bits() -> vec2<u32> {
    return bitcast<vec2<u32>>(vec2(u.{{ name }}_low, u.{{ name }}_high));
}

{% endfor %}
{% include "parts/arrays.wgsl" %}

{% include "parts/division.wgsl" %}

// The part of the thread's number that `next_coord` has not yet turned into coordinates.
var<private> thread_number: u32;

// The thread's coordinate along its next dimension, of `count`. The innermost comes first.
fn next_coord(count: i32) -> i32 {
    let parts = divide(i32(thread_number), count);
    thread_number = u32(parts.x);
    return parts.y;
}

// The first of the GROUP neighbouring columns that the thread makes.
fn next_columns() -> i32 {
    return next_coord((u.width + GROUP - 1) / GROUP) * GROUP;
}

@default fn prepare_thread() {}

// Numbers the thread, and tells whether it has work. A dispatch runs `u.threads` of a pass's threads.
fn start_thread(id: vec3<u32>) -> bool {
{% if copies_uniforms %}
    u = given;
{% endif %}
    prepare_thread();
    thread_number = id.y * u32(u.grid_width) + id.x;
{% if lockstep %}
    // Threads in lockstep take numbers 128 apart, and those that run next go on from where they
    // end. A CPU's prefetcher then sees a few long streams instead of many short ones.
    let lanes = {{ lockstep }}u;
    let first = thread_number & ~(128u * lanes - 1u);
    let interleaved = first + thread_number % lanes * 128u + thread_number / lanes % 128u;
    thread_number = select(thread_number, interleaved, {{ "(u.streams == 1) & " if "streams" in fields }}(first + 128u * lanes <= u32(u.threads)));
{% endif %}
    let has_work = thread_number < u32(u.threads);
    thread_number += u32(u.first_thread);
    return has_work;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>{{ ", @builtin(local_invocation_index) local: u32" if has_barriers }}) {
{% if has_barriers %}
    // A thread without work must still reach the barriers.
    run_thread(start_thread(id), local);
{% else %}
    if !start_thread(id) {
        return;
    }
    run_thread();
{% endif %}
}
