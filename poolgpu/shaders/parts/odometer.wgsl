// Lets one loop of a general shader visit a 3d range in row-major order. A place in the range has a
// digit for each of the window's axes, and `counts` are the range's sides.
const AXES = {{ general_rank }};
const LAST = AXES - 1;

alias Digits = vec{{ general_rank }}<i32>;

fn product(counts: Digits) -> i32 {
    var total = 1;
    @unroll for (var a = 0; a < AXES; a++) {
        total *= counts[a];
    }
    return total;
}

fn digits_of(number: i32, counts: Digits) -> Digits {
    var digits = Digits(number);
    @unroll for (var a = LAST; a >= 1; a--) {
        let parts = divide(digits[0], counts[a]);
        digits[0] = parts.x;
        digits[a] = parts.y;
    }
    return digits;
}

// The place `count` further on, which is in the same row or starts the next.
fn advanced(at: Digits, count: i32, counts: Digits) -> Digits {
    var digits = at;
    digits[LAST] += count;
    @unroll for (var a = LAST; a >= 1; a--) {
        let wraps = digits[a] >= counts[a];
        digits[a] -= select(0, counts[a], wraps);
        digits[a - 1] += i32(wraps);
    }
    return digits;
}
