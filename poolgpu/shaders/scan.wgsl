// scan: a thread walks along the one pooled axis in blocks, and makes the windows that start in each
// block. A window is a suffix of that block (the head), then a core, then a prefix of the block where
// it ends (the tail). Neighbours share those parts, so the cost does not depend on the window's
// length. Nothing is subtracted, so an infinity or a NaN reaches only the windows that hold it.
// It assumes sliding windows that are at least a block long.
{% include "parts/reduction.wgsl" %}
{% include "parts/axis.wgsl" %}

// The windows that start in a block, and the cells between their starts.
const RESULTS = {{ scan.results }};
const STRIDE = {{ scan.stride }};
const BLOCK = RESULTS * STRIDE;
// In the transpose of a strided sum, only every GAP-th cell holds a source. Otherwise GAP is 1.
const GAP = {{ scan.gap }};
const SOURCES = {{ scan.sources }};
// The cell of a head's first source, and of a tail's.
const HEAD_START = {{ scan.head.start }};
const TAIL_START = {{ scan.tail.start }};
// The first window that reaches a source of the tail.
const FIRST_WITH_TAIL = {{ scan.tail.start // scan.stride + 1 }};
// The cores that are being built at a time, and the source of a tail with which a new one begins.
const CORES = {{ scan.cores }};
const CORE_START = {{ scan.core_start }};
const IS_DILATED = {{ (kinds[0] != "dense") | lower }};

// A dilated window stays within one residue class of the dilation, and so does a thread.
var<private> dilation: i32 = 1;
var<private> residue: i32;

// A thread scans LANES columns side by side. `load_head` and `load_tail` put a block into `loaded`,
// and `store_windows` stores `windows`.
var<private> loaded: array<array<State, SOURCES>, LANES>;
var<private> windows: array<array<State, RESULTS>, LANES>;
{% include "scan_along.wgsl" if scan.is_along else "scan_across.wgsl" %}

// Gives each source its tap, counted from the start of the thread's walk.
fn with_taps(block: array<State, SOURCES>, first_tap: i32) -> array<State, SOURCES> {
    var states = block;
    @unroll for (var i = 0; i < SOURCES; i++) {
        states[i] = at_tap(block[i], (first_tap + i * GAP) * u.lines[0].radix);
    }
    return states;
}

// Element i combines the sources from 0 to i.
fn prefixes_of(tail: array<State, SOURCES>) -> array<State, SOURCES> {
    var prefixes = tail;
    @unroll for (var i = 1; i < SOURCES; i++) {
        prefixes[i] = combine(prefixes[i - 1], tail[i]);
    }
    return prefixes;
}

// The end of a tail, with which a later step's core begins. It may hold no source.
fn new_core(tail: array<State, SOURCES>) -> State {
    var core = tail[min(CORE_START, SOURCES - 1)];
    @unroll for (var i = CORE_START + 1; i < SOURCES; i++) {
        core = combine(core, tail[i]);
    }
    return only(core, CORE_START < SOURCES);
}

// The windows that start in `head`, which lies `taps` into the walk.
fn windows_of(
    head: array<State, SOURCES>, core: State, prefixes: array<State, SOURCES>, taps: i32,
) -> array<State, RESULTS> {
    var suffixes: array<State, SOURCES + 1>;
    suffixes[SOURCES] = core;
    @unroll for (var i = SOURCES - 1; i >= 0; i--) {
        suffixes[i] = combine(head[i], suffixes[i + 1]);
    }
    var states: array<State, RESULTS>;
    @unroll for (var w = 0; w < RESULTS; w++) {
        states[w] = suffixes[(w * STRIDE - HEAD_START + GAP - 1) / GAP];
    }
    @unroll for (var w = FIRST_WITH_TAIL; w < RESULTS; w++) {
        states[w] = combine(states[w], prefixes[(w * STRIDE - TAIL_START - 1) / GAP]);
    }
    // A winner is counted from the start of its own window.
    @unroll for (var w = 0; w < RESULTS; w++) {
        states[w] = at_tap(states[w], -(taps + w * STRIDE) * u.lines[0].radix);
    }
    return states;
}

// For windows so long that an earlier pass made the cores.
fn load_core(block: i32, lane: i32, taps: i32) -> State {
    let place = anywhere(residue + block * dilation);
    let carry = core_at(row_at(u.cores, place).at, column_at(place).at + lane);
    return at_tap(resume(carry), (taps + BLOCK) * u.lines[0].radix);
}

fn run_thread() {
    take_columns();
    if IS_DILATED {
        dilation = u.lines[0].dilation;
        residue = next(dilation);
    }
    let segment = next(u.segments);
    outer = i32(rest);

    // cores[lane][i] is the core of the step i from now, as far as the tails have reached.
    var cores: array<array<State, CORES>, LANES>;
    var prefixes: array<array<State, SOURCES>, LANES>;
    var new_cores: array<State, LANES>;
    @unroll for (var lane = 0; lane < LANES; lane++) {
        @unroll for (var i = 0; i < CORES; i++) {
            cores[lane][i] = identity();
        }
    }

    // The steps before 0 only build the first cores.
    for (var step = -u.warm_up; step < u.steps; step++) {
        let block = segment * u.steps + step;
        let taps = step * BLOCK;
        load_tail(u.tail_origin + residue + block * SOURCES * dilation);
        @unroll for (var lane = 0; lane < LANES; lane++) {
            let tail = with_taps(loaded[lane], taps + u.kernel + TAIL_START);
            prefixes[lane] = prefixes_of(tail);
            new_cores[lane] = new_core(tail);
        }
        if step >= 0 {
            load_head(u.head_origin + residue + block * SOURCES * dilation);
            @unroll for (var lane = 0; lane < LANES; lane++) {
                let head = with_taps(loaded[lane], taps + HEAD_START);
                let core = {{ "load_core(block, lane, taps)" if "core" in formats.extras else "cores[lane][0]" }};
                windows[lane] = windows_of(head, core, prefixes[lane], taps);
            }
            store_windows(residue + block * RESULTS * dilation);
        }
        // Each later core takes in the whole tail, and moves up one place.
        @unroll for (var lane = 0; lane < LANES; lane++) {
            @unroll for (var i = 1; i < CORES; i++) {
                cores[lane][i - 1] = combine(cores[lane][i], prefixes[lane][SOURCES - 1]);
            }
            cores[lane][CORES - 1] = new_cores[lane];
        }
    }
}
