// sorted-tiles, for a quantile: a thread walks the sorted cells, and each of its windows counts its own
// down from its rank. A window notes its first cell with each new key, so a tie goes to the first.
{% include "sorting/walk.wgsl" %}

// How many more of its cells a window must pass.
const LEFT = FOUND + BITS + BITS;

fn begin(bit: i32, own: Window) {
    let count = cells_in(own.row, own.column);
    let is_live = own.exists & (count > 0);
    let takes_two = {{ "is_live & (weight_of(count) > 0.0)" if arithmetic.blends else "false" }};
    let rank = u32({{ "count - 1 - i32(takes_two) - " if descends }}rank_of(count));
    @unroll for (var p = 0; p < BITS; p++) {
        state[LEFT + p] |= ((rank >> u32(p)) & 1u) << u32(bit);
    }
    state[LIVE] |= u32(is_live) << u32(bit);
    state[LIVE + 1] |= u32(takes_two) << u32(bit);
}

// Eight cells change a count's upper bits at most once, and share the upper bits of their indices.
// So only three words of each number are updated for each cell.
fn walk() {
    for (var first = u.first; (first < u.end) & ((state[LIVE] | state[LIVE + 1]) != 0u); first += 8) {
        var has_many_left = 0u;
        @unroll for (var p = 3; p < BITS; p++) {
            has_many_left |= state[LEFT + p];
        }
        var borrows = 0u;
        var moved = array<u32, PICKS>();
        @unroll for (var c = 0; c < 8; c++) {
            let entry = entry_at(tile, first + c);
            let members = holders(entry);
            @unroll for (var pick = 0; pick < PICKS; pick++) {
                let fresh = members & ~state[SEEN] & state[LIVE + pick];
                moved[pick] |= fresh;
                @unroll for (var p = 0; p < 3; p++) {
                    state[FOUND + pick * BITS + p] = replaced(state[FOUND + pick * BITS + p], bit_of_all(c, p), fresh);
                }
            }
            state[SEEN] |= members;
            state[LIVE + 1] &= ~members | state[LIVE];
            var borrow = members & state[LIVE];
            @unroll for (var p = 0; p < 3; p++) {
                state[LEFT + p] ^= borrow;
                borrow &= state[LEFT + p];
            }
            borrows |= borrow;
            state[LIVE] &= ~((borrow & ~has_many_left) | if_nan(entry, members));
        }
        @unroll for (var p = 3; p < BITS; p++) {
            state[LEFT + p] ^= borrows;
            borrows &= state[LEFT + p];
            @unroll for (var pick = 0; pick < PICKS; pick++) {
                state[FOUND + pick * BITS + p] = replaced(state[FOUND + pick * BITS + p], bit_of_all(first, p), moved[pick]);
            }
        }
    }
}
