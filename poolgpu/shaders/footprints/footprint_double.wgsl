// footprint, for each further level: a thread makes LANES runs, each from two of half the length.
// A run that passes the end of its row holds nonsense, and no window reads it.
{% include "parts/reduction.wgsl" %}
{% include "footprints/table.wgsl" %}

const LANES = {{ lanes }};

fn run_thread() {
    @unroll for (var lane = 0; lane < LANES; lane++) {
        let at = min(i32(thread_number) * LANES + lane, u.entries - 1);
        store_entry(u.level + 1, at, combine(entry(u.level, at), at_tap(entry(u.level, at + u.apart), u.taps)));
    }
}
