// sorted-tiles, at each level of the sort: a thread makes `u.merged` entries of the merge of two runs.
// A binary search finds how many entries of each run come before its own.
{% include "parts/pass.wgsl" %}
{% include "reducers/parts/keys.wgsl" %}
{% include "sorting/entries.wgsl" %}

fn entry_before(tile: i32, index: i32, end: i32) -> Entry {
    return either(BEYOND_ALL, entry_at(tile, min(index, u.length - 1)), index < end);
}

fn run_thread() {
    let first = next_coord(ceil_div(u.length, u.merged)) * u.merged;
    let tile = i32(thread_number);
    let start = first & -(2 * u.run);
    let middle = min(start + u.run, u.length);
    let end = min(middle + u.run, u.length);

    // The two runs' next entries are at `left` and at `middle + first - left`.
    var left = max(start, first - (end - middle));
    var most = min(first, middle);
    while left < most {
        let trial = (left + most) >> 1u;
        let is_taken = is_before(entry_at(tile, trial), entry_at(tile, middle + first - trial - 1));
        left = select(left, trial + 1, is_taken);
        most = select(trial, most, is_taken);
    }
    var right = middle + first - left;

    var a = entry_before(tile, left, middle);
    var b = entry_before(tile, right, end);
    for (var index = first; index < min(first + u.merged, end); index++) {
        let takes_b = is_before(b, a);
        merged_store(tile, index, as_word(either(a, b, takes_b)));
        left += i32(!takes_b);
        right += i32(takes_b);
        let next = entry_before(tile, select(left, right, takes_b), select(middle, end, takes_b));
        a = either(next, a, takes_b);
        b = either(b, next, takes_b);
    }
}
