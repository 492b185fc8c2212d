// put-runs, along rows on a GPU: a team of neighbouring threads owns a segment, and reads its windows
// in turns, so that its loads coalesce. A prefix scan gives each window the sum of its run so far.
// It assumes that this is the last axis to be undone, without dilation. The target starts cleared.
{% include "parts/reducer.wgsl" %}

// Of some windows: the last cell that any of them chose, or -1, and the sum of those that chose it.
struct Latest {
    cell: i32,
    sum: Real,
}

var<workgroup> prefixes: array<Latest, WORKGROUP>;

fn latest_of(a: Latest, b: Latest) -> Latest {
    let cell = max(a.cell, b.cell);
    return Latest(cell, select(Real(0.0), a.sum, a.cell == cell) + select(Real(0.0), b.sum, b.cell == cell));
}

fn store_run(row: i32, run: Latest) {
    if run.cell >= 0 {
        store_result(finalize(State(run.sum, 0u), SideInputs(), row, run.cell, 1.0), row, run.cell);
    }
}

fn run_thread(has_work: bool, local: u32) {
    let member = next_coord(u.team);
    let low = next_coord(u.segments) * u.length;
    let high = select(low, min(low + u.length, u.axes[0].size), has_work);
    let row = i32(thread_number);
    let plane = target_plane(row, low);
    let first = cover0(low, plane).first;

    var before = Latest(-1, 0.0);
    for (var turn = 0; turn < u.turns; turn++) {
        let window = first + turn * u.team + member;
        let state = load(load_cell(row, window), unchecked(row), unchecked(window), 1.0);
        let chosen = start0(window, plane) + i32(state.winner);
        let is_own = (window < u.axes[0].out) & (state.winner != 0xffffffffu) & (chosen >= low) & (chosen < high);
        var prefix = Latest(select(-1, chosen, is_own), select(Real(0.0), state.value, is_own));
        for (var apart = 1; apart < u.team; apart *= 2) {
            prefixes[local] = prefix;
            workgroupBarrier();
            if member >= apart {
                prefix = latest_of(prefixes[local - u32(apart)], prefix);
            }
            workgroupBarrier();
        }
        prefix = latest_of(before, prefix);
        prefixes[local] = prefix;
        workgroupBarrier();
        // The window that begins a run stores the one before.
        if member > 0 {
            before = prefixes[local - 1u];
        }
        if before.cell != prefix.cell {
            store_run(row, before);
        }
        before = prefixes[local + u32(u.team - 1 - member)];
        workgroupBarrier();
    }
    if member == 0 {
        store_run(row, before);
    }
}
