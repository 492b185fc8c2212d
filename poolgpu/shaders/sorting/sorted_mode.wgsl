// sorted-tiles, for a mode: a thread walks the sorted cells. Each of its windows counts its own cells
// with the latest key, and picks that key when it has more of them than of any before.
{% include "sorting/walk.wgsl" %}

// The most cells that a window has had with one key, and how many the latest key lacks to equal that.
const MOST = FOUND + BITS;
const LACKING = MOST + BITS;
// The index of its first cell with the latest key.
const START = LACKING + BITS;

fn begin(bit: i32, own: Window) {
    state[LIVE] |= 1u << u32(bit);
}

fn walk() {
    for (var index = u.first; index < u.end; index++) {
        let entry = entry_at(tile, index);
        let members = holders(entry) & state[LIVE];
        let fresh = members & ~state[SEEN];
        state[SEEN] |= members;
        var is_behind = 0u;
        @unroll for (var p = 0; p < BITS; p++) {
            state[START + p] = replaced(state[START + p], bit_of_all(index, p), fresh);
            state[LACKING + p] = replaced(state[LACKING + p], state[MOST + p], fresh);
            is_behind |= state[LACKING + p];
        }
        let leads = members & ~is_behind;
        var borrow = members & is_behind;
        var carry = leads;
        @unroll for (var p = 0; p < BITS; p++) {
            state[FOUND + p] = replaced(state[FOUND + p], state[START + p], leads);
            state[LACKING + p] ^= borrow;
            borrow &= state[LACKING + p];
            state[MOST + p] ^= carry;
            carry &= ~state[MOST + p];
        }
        state[LIVE] &= ~if_nan(entry, members);
    }
}
