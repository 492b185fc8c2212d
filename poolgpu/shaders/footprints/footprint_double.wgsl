// footprint, for each further level: a thread makes GROUP runs, each from two of half the length.
// A run that passes the end of its row holds nonsense, and no window reads it.
{% include "parts/reducer.wgsl" %}
{% include "footprints/table.wgsl" %}

fn run_thread() {
    @unroll for (var c = 0; c < GROUP; c++) {
        let at = min(i32(thread_number) * GROUP + c, u.entries - 1);
        store_entry(u.level + 1, at, combine(entry(u.level, at), at_tap(entry(u.level, at + u.apart), u.taps)));
    }
}
