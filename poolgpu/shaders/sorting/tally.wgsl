// The tally of each cell that a window picks: how many keys have each next digit, then these fields.
const TALLY_FIELDS = {{ tally_fields }};
const DIGIT_VALUES = 16;
const HAS_NAN = 16;
// The median's digits so far, low half and high half.
const PREFIX = 17;
// The median's rank among the keys that have those digits.
const WANTED = 19;
// The first tap that holds the median, subtracted from the largest i32. 0 is none.
const FOUND = 20;
// The window's cells.
const CELLS = 21;
const PICKS = {{ 1 + arithmetic.blends }};

fn get_tally(window: i32, field: i32) -> i32 {
    return atomicLoad(&tally_data[window * TALLY_FIELDS + field]);
}

fn set_tally(window: i32, field: i32, value: i32) {
    atomicStore(&tally_data[window * TALLY_FIELDS + field], value);
}

// The tap that a window picks, or -1.
fn found_tap(row: i32, column: i32, pick: i32) -> i32 {
    let found = get_tally((row * u.width + column) * PICKS + pick, FOUND);
    return select(0x7fffffff - found, -1, found == 0);
}

fn cells_in(row: i32, column: i32) -> i32 {
    return get_tally((row * u.width + column) * PICKS, CELLS);
}
