// Copies one buffer to another, as a yardstick for the pooling shaders' bandwidth. A thread moves
// {{ count }} vectors, {{ step }} apart. The buffers hold whole workgroups' worth.

@group(0) @binding(1) var<storage, read_write> src: array<{{ vector }}>;
@group(0) @binding(2) var<storage, read_write> dst: array<{{ vector }}>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let first = group.x * {{ threads * count }}u + lane * {{ count if step == 1 else 1 }}u;
{%- for i in range(count) %}
    dst[first + {{ i * step }}u] = src[first + {{ i * step }}u];
{%- endfor %}
}
