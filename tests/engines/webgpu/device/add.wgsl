// A thread adds `amount` to one word.
struct Uniforms { count: u32, amount: i32 }

@group(0) @binding(0) var<uniform> u: Uniforms;
@group(0) @binding(1) var<storage, read_write> source: array<i32>;
@group(0) @binding(2) var<storage, read_write> sums: array<i32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < u.count {
        sums[id.x] = source[id.x] + u.amount;
    }
}
