// A window's tally: how many keys have each next digit, then these fields.
const TALLY_FIELDS = {{ tally_fields }};
const DIGITS = 16;
const HAS_NAN = 16;
// The median's digits so far, low half and high half.
const PREFIX = 17;
// The median's rank among the keys that have those digits.
const WANTED = 19;
// The first tap that holds the median, subtracted from the largest i32. 0 is none.
const FOUND = 20;

fn get_tally(window: i32, field: i32) -> i32 {
    return atomicLoad(&tally_data[window * TALLY_FIELDS + field]);
}

fn set_tally(window: i32, field: i32, value: i32) {
    atomicStore(&tally_data[window * TALLY_FIELDS + field], value);
}
