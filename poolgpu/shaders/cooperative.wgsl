// cooperative: a team of neighbouring threads reads a window together, CHUNK cells each in a turn.
// It then combines what they hold as a tree in workgroup memory, always in the same order.
// It assumes that a window's cells are neighbours in a row.
{% import "parts/cells.wgsl" as cells with context %}
{% include "parts/reduction.wgsl" %}

const CHUNK = {{ chunk }};
const PER_WORD = {{ words }};

var<workgroup> states: array<State, WORKGROUP>;

{{ cells.tree_loader("load_chunk", chunk, words, checked=true) }}
fn run_thread(has_work: bool, local: u32) {
    let member = next_coord(u.team);
    let place = next_coord(u.width);
    let row = i32(thread_number);
    let run = window0(place, target_plane(row, place));
    let end = select(0, run.first + run.count, has_work);
    // `merge` orders cells by their taps, so those are counted even where no winner is kept.
    let index_stride = max(u.axes[0].index_stride, 1);

    var state = identity();
    for (var origin = (run.first & -PER_WORD) + member * CHUNK; origin < end; origin += u.team * CHUNK) {
        state = combine(state, load_chunk(unchecked(row), origin, run, 1, index_stride));
    }

    states[local] = state;
    for (var half = u.team / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if member < half {
            state = merge(state, states[local + u32(half)]);
            states[local] = state;
        }
    }
    if has_work & (member == 0) {
        store_group(array(state), row, place, 1.0);
    }
}
