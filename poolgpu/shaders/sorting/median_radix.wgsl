// median-radix: finds a quantile's key four bits at a time, in windows of any size. A thread counts
// the next digits of one slice of one window, or in the last round looks for the median's first tap.
// Integer atomics give the same result in any order.
{% include "parts/reducer.wgsl" %}
{% include "sorting/tally.wgsl" %}

fn run_thread() {
    let window = next_coord(u.windows);
    let first = i32(thread_number) * u.slice;
    let places = places_of(window / PICKS / u.width, window / PICKS % u.width);
    var runs: array<Run, RANK>;
{% for a in range(rank) %}
    runs[{{ a }}] = window{{ a }}(places[{{ a }}], 0);
{% endfor %}
    // Where the thread is within the window, along each axis.
    var offsets: array<i32, RANK>;
    var cells = 1;
    thread_number = u32(first);
    @unroll for (var a = RANK - 1; a >= 0; a--) {
        offsets[a] = next_coord(max(runs[a].count, 1));
        cells *= runs[a].count;
    }

    let prefix = bitcast<vec2<u32>>(vec2(get_tally(window, PREFIX), get_tally(window, PREFIX + 1)));
    let known = bitcast<vec2<u32>>(vec2(u.known_low, u.known_high));
    let wants_nan = u.shift < 0 && get_tally(window, HAS_NAN) != 0;
    var counts = array<vec4<i32>, 4>();
    var has_nan = false;
    var found = 0;
    for (var n = first; n < min(cells, first + u.slice); n++) {
        var cell: array<i32, RANK>;
        var tap = 0;
        @unroll for (var a = 0; a < RANK; a++) {
            cell[a] = runs[a].first + offsets[a] * u.axes[a].step;
            tap += (runs[a].tap + offsets[a]) * u.axes[a].index_stride;
        }
        let state = state_at(places[RANK], cell);
        let key = unsigned_key(state.key);
        let fits = state.counts & select(all((key & known) == prefix), holds_nan(state), wants_nan);
        let digit = select(16u, (select(key.x, key.y, u.shift >= 32) >> u32(u.shift & 31)) & 15u, fits);
        @unroll for (var part = 0; part < 4; part++) {
            counts[part] += vec4<i32>(vec4(digit) == vec4(0u, 1u, 2u, 3u) + u32(4 * part));
        }
        has_nan |= state.counts & holds_nan(state);
        found = max(found, select(0, 0x7fffffff - tap, fits));

        var carry = 1;
        @unroll for (var a = RANK - 1; a >= 0; a--) {
            offsets[a] += carry;
            carry = i32(offsets[a] == runs[a].count);
            offsets[a] *= 1 - carry;
        }
    }

    let tally = window * TALLY_FIELDS;
    if u.shift < 0 {
        atomicMax(&tally_data[tally + FOUND], found);
        return;
    }
    if has_nan {
        set_tally(window, HAS_NAN, 1);
    }
    for (var digit = 0; digit < DIGIT_VALUES; digit++) {
        let count = counts[digit / 4][digit % 4];
        if count > 0 {
            atomicAdd(&tally_data[tally + digit], count);
        }
    }
}
