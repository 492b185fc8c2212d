// median-radix, between two counts: a thread takes one window's next digit and resets its counts.
{% include "parts/reducer.wgsl" %}
{% include "sorting/tally.wgsl" %}

fn run_thread() {
    let window = i32(thread_number);
    var rank = get_tally(window, WANTED);
    if u.is_first == 1 {
        for (var digit = 0; digit < DIGIT_VALUES; digit++) {
            rank += get_tally(window, digit);
        }
        set_tally(window, CELLS, rank);
        rank = min(rank_of(rank) + window % PICKS, rank - 1);
    }
    var chosen = -1;
    for (var digit = 0; digit < DIGIT_VALUES; digit++) {
        let count = get_tally(window, digit);
        set_tally(window, digit, 0);
        chosen = select(chosen, digit, chosen < 0 && rank < count);
        rank -= select(0, count, chosen < 0);
    }
    let half = PREFIX + u.shift / 32;
    set_tally(window, half, get_tally(window, half) | (chosen << u32(u.shift & 31)));
    set_tally(window, WANTED, rank);
}
