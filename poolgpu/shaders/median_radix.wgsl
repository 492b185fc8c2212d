// median-radix: finds the median's key four bits at a time, in windows of any size. A thread counts
// the next digits of one slice of one window, or in the last round looks for the median's first tap.
// Integer atomics give the same result in any order.
{% set rank, bits = kinds | length, arithmetic.values.bits %}
{% include "parts/reduction.wgsl" %}

{% include "parts/boxes.wgsl" %}

{% include "parts/tally.wgsl" %}

fn unsigned_key(key: Key) -> vec2<u32> {
    return {{ "bitcast<vec2<u32>>(key) ^ vec2(0x80000000u)" if bits == 64 else "vec2(u32(key) + %s, 0u)" % hex(2 ** (bits - 1)) }};
}

@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    let window = next(u.windows);
    let first = i32(rest) * u.slice;
    let places = places_of(window / u.width, window % u.width);
    var cells = 1;
    rest = u32(first);
{% for at in range(rank) | reverse %}
    let run{{ at }} = {{ kinds[at] }}_window(u.lines[{{ at }}], places[{{ at }}], 0);
    var n{{ at }} = next(max(run{{ at }}.count, 1));
    cells *= run{{ at }}.count;
{% endfor %}

    let prefix = bitcast<vec2<u32>>(vec2(tally_at(window, PREFIX), tally_at(window, PREFIX + 1)));
    let known = bitcast<vec2<u32>>(vec2(u.known_low, u.known_high));
    let wants_nan = u.shift < 0 && tally_at(window, HAS_NAN) != 0;
    var counts = array<vec4<i32>, 4>();
    var has_nan = false;
    var found = 0;
    for (var n = first; n < min(cells, first + u.slice); n++) {
        let cell = array({% for at in range(rank) %}run{{ at }}.first + n{{ at }} * u.lines[{{ at }}].step, {% endfor %});
        let state = state_at(places[{{ rank }}], cell);
        let key = unsigned_key(state.key);
        let fits = state.counts & select(all((key & known) == prefix), is_nan(state), wants_nan);
        let digit = select(16u, (select(key.x, key.y, u.shift >= 32) >> u32(u.shift & 31)) & 15u, fits);
{% for part in range(4) %}
        counts[{{ part }}] += vec4<i32>(vec4(digit) == vec4(0u, 1u, 2u, 3u) + {{ 4 * part }}u);
{% endfor %}
        has_nan |= state.counts & is_nan(state);
        let tap = {% for at in range(rank) %}(run{{ at }}.tap + n{{ at }}) * u.lines[{{ at }}].radix{{ ";" if loop.last else " + " }}{% endfor +%}
        found = max(found, select(0, 0x7fffffff - tap, fits));

        var carry = 1;
{% for at in range(rank) | reverse %}
        n{{ at }} += carry;
        carry = i32(n{{ at }} == run{{ at }}.count);
        n{{ at }} *= 1 - carry;
{% endfor %}
    }

    let tally = window * {{ tally_fields }};
    if u.shift < 0 {
        atomicMax(&tally_data[tally + FOUND], found);
        return;
    }
    if has_nan {
        set_tally(window, HAS_NAN, 1);
    }
    for (var digit = 0; digit < DIGITS; digit++) {
        let count = counts[digit / 4][digit % 4];
        if count > 0 {
            atomicAdd(&tally_data[tally + digit], count);
        }
    }
}
