// Reads a long run of neighbours in a row as whole words, and checks only those at its two ends.
const CHUNK = {{ chunk }};
const LAST_CHUNK = max(PER_WORD, 4);

{{ cells.tree_loader("load_first", words, words, checked=true) }}
{{ cells.tree_loader("load_chunk", chunk, words, checked=false) }}
{{ cells.tree_loader("load_last", [words, 4] | max, words, checked=true) }}
// Combines the sources of `run` into `before`. Their taps lie `spacing` apart.
fn streamed(before: State, row: Coord, run: Run, spacing: i32, index_stride: i32) -> State {
    var state = before;
    let end = run.first + run.count;
    var origin = run.first & -PER_WORD;
    if origin < run.first {
        state = combine(state, load_first(row, origin, run, spacing, index_stride));
        origin += PER_WORD;
    }
    // llvmpipe skips a branch that no thread takes, but would run a loop's body once.
    if origin + CHUNK <= end {
        for (; origin + CHUNK <= end; origin += CHUNK) {
            state = combine(state, load_chunk(row, origin, run, spacing, index_stride));
        }
    }
    if origin < end {
        for (; origin < end; origin += LAST_CHUNK) {
            state = combine(state, load_last(row, origin, run, spacing, index_stride));
        }
    }
    return state;
}
