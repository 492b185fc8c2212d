// cooperative: a team of neighbouring threads reads a window together, {{ chunk }} cells each in a turn.
// It then combines what they hold as a tree in workgroup memory, always in the same order.
{% import "parts/arrays.wgsl" as arrays %}
{% import "parts/cells.wgsl" as cells with context %}
{% include "parts/reduction.wgsl" %}

var<workgroup> states: array<State, {{ workgroup }}>;

@compute @workgroup_size({{ workgroup }})
fn main(
    @builtin(global_invocation_id) id: vec3<u32>,
    @builtin(local_invocation_index) seat: u32,
) {
    // A thread without work must still reach the barriers.
    let has_work = start_thread(id);
    let member = next(u.team);
    let place = next(u.width);
    let row = anywhere(i32(rest));
    let run = {{ kinds[0] }}_window(u.lines[0], place, target_plane(row.at, place));
    let end = select(0, run.first + run.count, has_work);
    // `merge` orders cells by their taps, so those are counted even where no winner is kept.
    let radix = max(u.lines[0].radix, 1);

    var state = identity();
    for (var origin = (run.first & -{{ words }}) + member * {{ chunk }}; origin < end; origin += u.team * {{ chunk }}) {
{{ cells.load_total(chunk, words, 1) -}}
        state = combine(state, total);
    }

    states[seat] = state;
    for (var half = u.team / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if member < half {
            state = merge(state, states[seat + u32(half)]);
            states[seat] = state;
        }
    }
    if has_work & (member == 0) {
        let result0 = conclude(state, load_side(row.at, place), row.at, place, target_count0(place));
{{ arrays.store_run(targets, "result", "row.at", "place", 1) -}}
    }
}
