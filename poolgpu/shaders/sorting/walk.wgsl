// A thread's walk over a tile's sorted cells, for the windows of one block. Its state is bit-sliced: bit
// `i` of each word belongs to window `i`, and a number takes BITS words, the lowest bit first. So one
// operation on a word works on all the windows.
// A shader defines `begin(bit, own)` for each window, and `walk()`, which leaves in FOUND the index of
// each cell that it picks.
{% include "parts/reducer.wgsl" %}
{% include "sorting/entries.wgsl" %}
{% include "sorting/lines.wgsl" %}
{% include "sorting/found.wgsl" %}

const BITS = {{ index_bits }};
const STATE_WORDS = {{ state_words }};

// The windows that have met a cell, and those that have met one with the latest key.
const HAS_CELL = 0;
const SEEN = 1;
// The windows that still look for their first pick, and for their second.
const LIVE = 2;
// The latest key.
const LATEST = 4;
const FOUND = 8;

var<private> state: array<u32, STATE_WORDS>;
var<private> tile: i32;
// The block's first window in its tile, and that window's offset.
var<private> corner: array<i32, RANK>;
var<private> origin: i32;

// One of the block's windows. It does not exist if it lies past the edge.
struct Window {
    row: i32,
    column: i32,
    // The offset of its first tap.
    origin: i32,
    exists: bool,
}

fn own_window(bit: i32) -> Window {
    thread_number = u32(bit);
    var places: array<i32, RANK>;
    var own = Window(outer, 0, 0, true);
    @unroll for (var a = RANK - 1; a >= 0; a--) {
        let window = corner[a] + next_coord(lines[a].block);
        places[a] = lines[a].first + window * lines[a].classes;
        own.origin += window * lines[a].step * lines[a].pitch;
        own.exists &= places[a] < u.axes[a].out;
    }
    @unroll for (var a = 0; a < RANK - 1; a++) {
        own.row = own.row * u.axes[a].out + places[a];
    }
    own.column = places[RANK - 1];
    return own;
}

// The windows that hold the entry's cell. It also brings HAS_CELL and LATEST up to date, and clears SEEN
// if the key is new.
fn holders(entry: Entry) -> u32 {
    let at = entry.offset - origin + u.zero_offset;
    let members = select(0u, members_at(0, min(at, u.offsets - 1)), entry.offset < ABSENT);
    let key = unsigned_key(entry.key);
    state[SEEN] = select(0u, state[SEEN], all(key == vec2(state[LATEST], state[LATEST + 1])));
    state[LATEST] = key.x;
    state[LATEST + 1] = key.y;
    state[HAS_CELL] |= members;
    return members;
}

fn if_nan(entry: Entry, windows: u32) -> u32 {
    return {{ "select(windows, 0u, is_above(entry.key, LOWEST))" if arithmetic.values.kind == "float" else "0u" }};
}

// `word`, with the bits of `other` for these `windows`.
fn replaced(word: u32, other: u32, windows: u32) -> u32 {
    return word ^ ((word ^ other) & windows);
}

// Word `p` of a number that all the windows share.
fn bit_of_all(number: i32, p: i32) -> u32 {
    return u32((number << u32(31 - p)) >> 31u);
}

fn store_found(bit: i32, own: Window) {
    @unroll for (var pick = 0; pick < PICKS; pick++) {
        var index = 0u;
        @unroll for (var p = 0; p < BITS; p++) {
            index |= ((state[FOUND + pick * BITS + p] >> u32(bit)) & 1u) << u32(p);
        }
        var left = max(entry_at(tile, i32(index)).offset - own.origin, 0);
        var tap = 0;
        @unroll for (var a = 0; a < RANK; a++) {
            let parts = divide(left, lines[a].pitch);
            tap += parts.x * u.axes[a].index_stride;
            left = parts.y;
        }
        let found = select(-1, tap, ((state[HAS_CELL] >> u32(bit)) & 1u) == 1u);
        found_store(own.row, own.column * PICKS + pick, vec4(u32(found), 0u, 0u, 0u));
    }
}

fn run_thread() {
    let number = i32(thread_number);
    let block = next_coord(u.blocks);
    tile = i32(thread_number);
    find_tile(tile);
    thread_number = u32(block);
    var windows = 1;
    @unroll for (var a = RANK - 1; a >= 0; a--) {
        corner[a] = next_coord(divide(lines[a].windows, lines[a].block).x) * lines[a].block;
        origin += corner[a] * lines[a].step * lines[a].pitch;
        windows *= lines[a].block;
    }

    for (var bit = 0; bit < select(0, windows, u.first == 0); bit++) {
        begin(bit, own_window(bit));
    }
{% if "paused" in formats.extras %}
    @unroll for (var word = 0; word < STATE_WORDS; word++) {
        state[word] = select(paused_at(number, word), state[word], u.first == 0);
    }
{% endif %}
    walk();
{% if "paused" in formats.extras %}
    @unroll for (var word = 0; word < STATE_WORDS; word++) {
        paused_store(number, word, vec4(state[word], 0u, 0u, 0u));
    }
{% endif %}
    for (var bit = 0; bit < select(0, windows, u.end == u.length); bit++) {
        let own = own_window(bit);
        if own.exists {
            store_found(bit, own);
        }
    }
}
