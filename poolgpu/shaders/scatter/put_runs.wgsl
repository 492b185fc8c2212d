// put-runs: the backward of max along one axis. As a window slides its winner never moves back, so
// the windows that chose a cell are consecutive: a run. A thread owns a segment of cells, walks the windows
// that cover it, and stores each run's sum at its winner. The target starts cleared.
{% set target = targets[0] %}
{% set cover = ("dense" if kinds[0] == "sliding" else kinds[0]) ~ "_cover" %}
{% include "parts/reducer.wgsl" %}
{% include "parts/one_axis.wgsl" %}

// A winner over this is its tap along the axis. The remainder goes on to the next axis.
const INDEX_STRIDE = {{ index_stride }}u;

fn store_run(cell: i32, run: State) {
    let row = target_row(cell);
    let at = target_column(cell);
    var state = run;
{% if is_sliced %}
    // An earlier dispatch may have begun this run.
    state.value += {{ "from_carry(partial_at(row, at)).value" if target.name == "partial" else "decode_y(y_at(row, at))" }};
{% endif %}
    let result = finalize(state, SideInputs(), row, at, 1.0);
    {{ target.name }}_store(row, at, {{ target.word(["result." ~ target.name]) }});
}

fn run_thread() {
    let axis = u.axes[0];
    find_columns();
    // With a dilation, windows that can share a cell are `step` apart.
    let residue = next_coord(axis.step);
    let low = next_coord(u.segments) * u.length;
    let high = min(low + u.length, axis.size);
    outer = i32(thread_number);
    let plane = target_plane(target_row(low), target_column(low));
    let first = {{ cover }}(axis, low, plane).first + residue + u.skipped * axis.step;
    let last = {{ cover }}(axis, high - 1, plane);
    let count = min(ceil_div(min(last.first + last.count, axis.out) - first, axis.step), u.turns);

    var cell = -1;
    var run = identity();
    // A long run is summed in two levels.
    var recent = Real(0.0);
    for (var n = 0; n <= count; n++) {
        let window = first + n * axis.step;
        let row = row_at(axis.reads, unchecked(window));
        let at = column_at(unchecked(window));
        let state = load(load_cell(row.at, at.at), row, at, 1.0);
        let chosen = start0(window, plane) + i32(state.winner / INDEX_STRIDE) * axis.dilation;
        let is_own = (n < count) & (state.winner != 0xffffffffu) & (chosen >= low) & (chosen < high);
        let is_new = (is_own & (chosen != cell)) | (n == count);
        let ends_level = is_new | ((n & 127) == 0);
        run.value += select(Real(0.0), recent, ends_level);
        if is_new & (cell >= 0) {
            store_run(cell, run);
        }
        run = State(select(run.value, Real(0.0), is_new), select(run.winner, state.winner % INDEX_STRIDE, is_new));
        recent = select(recent, Real(0.0), ends_level) + select(Real(0.0), state.value, is_own);
        cell = select(cell, chosen, is_new);
    }
}
