// For a pass that makes each result on its own, with `result_at(row, column)`. A thread makes GROUP
// neighbours, which fill a word of the narrowest target.
fn run_thread() {
    let column = next_columns();
    let row = i32(thread_number);
{% if group == 1 %}
    store_results(array(result_at(row, column)), row, column);
{% else %}
    // A real loop compiles `result_at` once. Results shift down the array, which keeps its indices
    // constant, and so keeps it in registers.
    var results: array<Result, GROUP>;
    for (var c = column; c < column + GROUP; c++) {
        @unroll for (var i = 1; i < GROUP; i++) {
            results[i - 1] = results[i];
        }
        if c < u.width {
            results[GROUP - 1] = result_at(row, c);
        }
    }
    store_results(results, row, column);
{% endif %}
}
