// scan: a thread makes the windows of one segment of the pooled axis. Each turn of its loop makes
// those that start in one block of cells. The head is that block, the tail is as many cells from a
// window's length further on, and the core is all that lies between:
//
//     cells      | head |     core     | tail |
//     window 0   [---------------------]
//     window 1     [---------------------]
//
// So a window is a suffix of the head, the core, and a prefix of the tail. Neighbours share those
// parts, and the cost does not depend on the window's length. Nothing is subtracted, so an infinity
// or a NaN reaches only the windows that hold it.
// It assumes sliding windows that are at least a block long. `scan.py` explains the uniforms.
{% include "parts/reducer.wgsl" %}
{% include "parts/one_axis.wgsl" %}

// The windows that start in a block, and the cells between their starts.
const RESULTS = {{ results }};
const STRIDE = {{ form.stride }};
const BLOCK = RESULTS * STRIDE;
// A source is a value that the pass reads. Each cell holds one, but in the transpose of a strided
// sum only every GAP-th does.
const GAP = {{ form.gap }};
// The sources in a block: BLOCK / GAP.
const SOURCES = {{ block_sources }};
// The cell of a head's first source, and of a tail's.
const HEAD_START = {{ head_start }};
const TAIL_START = {{ tail_start }};
// The first window that reaches a source of the tail.
const FIRST_WITH_TAIL = {{ tail_start // form.stride + 1 }};
// The cores that are being built at a time, and the source of a tail with which a new one begins.
const CORES = {{ cores }};
const CORE_START = {{ core_start }};
const IS_DILATED = {{ (kinds[0] != "dense") | lower }};

// A dilated window stays within one residue class of the dilation, and so does a thread.
var<private> dilation: i32 = 1;
var<private> residue: i32;

// A thread scans SLOTS columns side by side. The functions below work on these arrays in place,
// since passing arrays of states by value makes the compile half as long again.
// The head's last place, after its sources, holds the core.
var<private> head: array<array<State, SOURCES + 1>, SLOTS>;
var<private> tail: array<array<State, SOURCES>, SLOTS>;
var<private> windows: array<array<State, RESULTS>, SLOTS>;
// cores[slot][i] is the core of the turn i from now, as far as the tails have reached.
var<private> cores: array<array<State, CORES>, SLOTS>;
var<private> new_cores: array<State, SLOTS>;

// These define SLOTS, `load_head`, `load_tail` and `store_windows`.
{% include "one_axis/scan_along.wgsl" if is_along else "one_axis/scan_across.wgsl" %}

// Gives source `i` of a block its tap, counted from the start of the thread's walk.
fn with_tap(state: State, first_tap: i32, i: i32) -> State {
    return at_tap(state, (first_tap + i * GAP) * u.axes[0].index_stride);
}

// Begins a new core with the tail's last sources, if any, and turns the tail into its prefixes.
fn scan_tail() {
    @unroll for (var slot = 0; slot < SLOTS; slot++) {
        // If CORE_START is SOURCES there are none: `min` keeps the index legal, and `masked` drops it.
        var core = tail[slot][min(CORE_START, SOURCES - 1)];
        @unroll for (var i = CORE_START + 1; i < SOURCES; i++) {
            core = combine(core, tail[slot][i]);
        }
        new_cores[slot] = masked(core, CORE_START < SOURCES);
        @unroll for (var i = 1; i < SOURCES; i++) {
            tail[slot][i] = combine(tail[slot][i - 1], tail[slot][i]);
        }
    }
}

// Turns the head, with the core after it, into its suffixes, and joins each to a prefix of the tail.
// The head lies `taps` into the walk.
fn make_windows(taps: i32) {
    @unroll for (var slot = 0; slot < SLOTS; slot++) {
        head[slot][SOURCES] = cores[slot][0];
        @unroll for (var i = SOURCES - 1; i >= 0; i--) {
            head[slot][i] = combine(head[slot][i], head[slot][i + 1]);
        }
        @unroll for (var w = 0; w < RESULTS; w++) {
            const first_source = (w * STRIDE - HEAD_START + GAP - 1) / GAP;
            windows[slot][w] = head[slot][first_source];
        }
        @unroll for (var w = FIRST_WITH_TAIL; w < RESULTS; w++) {
            const last_source = (w * STRIDE - TAIL_START - 1) / GAP;
            windows[slot][w] = combine(windows[slot][w], tail[slot][last_source]);
        }
        // A winner is counted from the start of its own window.
        @unroll for (var w = 0; w < RESULTS; w++) {
            windows[slot][w] = at_tap(windows[slot][w], -(taps + w * STRIDE) * u.axes[0].index_stride);
        }
    }
}

// Each later core takes in the whole tail, and moves up one place.
fn advance_cores() {
    @unroll for (var slot = 0; slot < SLOTS; slot++) {
        @unroll for (var i = 1; i < CORES; i++) {
            cores[slot][i - 1] = combine(cores[slot][i], tail[slot][SOURCES - 1]);
        }
        cores[slot][CORES - 1] = new_cores[slot];
    }
}

// For windows so long that an earlier pass made the cores.
fn load_cores(block: i32, taps: i32) {
    let place = unchecked(residue + block * dilation);
    let row = row_at(u.core_count, place).at;
    @unroll for (var slot = 0; slot < SLOTS; slot++) {
        let core = from_carry(core_at(row, column_at(place).at + slot));
        cores[slot][0] = at_tap(core, (taps + BLOCK) * u.axes[0].index_stride);
    }
}

fn run_thread() {
    find_columns();
    if IS_DILATED {
        dilation = u.axes[0].dilation;
        residue = next_coord(dilation);
    }
    let segment = next_coord(u.segments);
    outer = i32(thread_number);
    @unroll for (var slot = 0; slot < SLOTS; slot++) {
        @unroll for (var i = 0; i < CORES; i++) {
            cores[slot][i] = identity();
        }
    }

    // The turns before 0 only build the first cores.
    for (var turn = -u.warm_up; turn < u.turns; turn++) {
        let block = segment * u.turns + turn;
        let taps = turn * BLOCK;
        let offset = residue + block * SOURCES * dilation;
        load_tail(u.tail_origin + offset, taps + u.kernel + TAIL_START);
        scan_tail();
        if turn >= 0 {
{% if "core" in formats.extras %}
            load_cores(block, taps);
{% endif %}
            load_head(u.head_origin + offset, taps + HEAD_START);
            make_windows(taps);
            store_windows(residue + block * RESULTS * dilation);
        }
        advance_cores();
    }
}
