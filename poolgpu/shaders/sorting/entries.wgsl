// A cell of a sorted tile. Equal keys are sorted by offset, which is row-major order.
struct Entry {
    // It is inverted if the sort descends. A NaN has the lowest, so that a window meets it first.
    key: Key,
    // Its place in the tile, in the pitches of the table of members.
    offset: i32,
}

// The offset of a cell that does not count. With the highest key, it sorts behind all that do.
const ABSENT = 0x40000000;
const BEYOND_ALL = Entry(HIGHEST, ABSENT + 1);

fn is_before(a: Entry, b: Entry) -> bool {
    return is_above(b.key, a.key) | (!is_above(a.key, b.key) & (a.offset < b.offset));
}

fn either(a: Entry, b: Entry, is_b: bool) -> Entry {
    return Entry(select(a.key, b.key, is_b), select(a.offset, b.offset, is_b));
}

{% set is_wide = arithmetic.values.bits == 64 %}
fn entry_at(tile: i32, index: i32) -> Entry {
    let words = bitcast<vec4<i32>>(sorted_word(tile, index));
    return Entry({{ "words.xy, words.z" if is_wide else "words.x, words.y" }});
}

fn as_word(entry: Entry) -> vec4<u32> {
    return bitcast<vec4<u32>>(vec4(entry.key, entry.offset, 0{{ ", 0" if not is_wide }}));
}
