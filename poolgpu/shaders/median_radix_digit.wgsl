// median-radix, between two counts: a thread takes one window's next digit and resets its counts.
{% include "parts/pass.wgsl" %}

{% include "parts/tally.wgsl" %}

@compute @workgroup_size({{ workgroup }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if !start_thread(id) {
        return;
    }
    let window = i32(rest);
    var rank = tally_at(window, RANK);
    if u.is_first == 1 {
        for (var digit = 0; digit < DIGITS; digit++) {
            rank += tally_at(window, digit);
        }
        rank = (rank - 1) / 2;
    }
    var chosen = -1;
    for (var digit = 0; digit < DIGITS; digit++) {
        let count = tally_at(window, digit);
        set_tally(window, digit, 0);
        chosen = select(chosen, digit, chosen < 0 && rank < count);
        rank -= select(0, count, chosen < 0);
    }
    let half = PREFIX + u.shift / 32;
    set_tally(window, half, tally_at(window, half) | (chosen << u32(u.shift & 31)));
    set_tally(window, RANK, rank);
}
