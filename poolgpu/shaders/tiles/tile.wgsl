// tile: a thread makes a block of results from shared loads, unrolled, and walks down axis 0. A slab
// is what it reads at one position of that axis, already reduced along the others if the window is
// separable. It keeps in registers the slabs that the next turn needs too, so it reads each row once.
// It assumes that every axis slides. Kernel, stride and dilation are compiled in.
{% include "parts/reducer.wgsl" %}
{% set first, columns = patterns[0], patterns[-1] %}
{% set slab_body, slab_length = slab_of(patterns, reducer.is_associative and not footprint) %}

// No alias for a slab's type: for Direct3D, wgpu would define the array's constructor twice.
const SLAB = {{ slab_length }};
// How far a turn moves along the sources of axis 0.
const ADVANCE = {{ first.advance }};

var<private> outer: i32;
// The block's number along each axis, and the position of its first source.
var<private> block: array<i32, RANK>;
var<private> origin: array<i32, RANK>;

{{ cells.loader("load_columns", columns.offsets, columns.advance, phase, checked=checks_columns) }}
// The block's sources in the row that lies at `offsets` from its first.
fn load_row(offsets: array<i32, RANK - 1>) -> array<State, {{ columns.offsets | length }}> {
    var row = unchecked(outer);
    var divisor = Real(1.0);
{% for a in range(last) %}
    row = flattened(row, u.axes[{{ a }}].reads, locate(u.axes[{{ a }}], origin[{{ a }}] + offsets[{{ a }}]));
    divisor *= source_divisor{{ a }}(origin[{{ a }}] + offsets[{{ a }}]);
{% endfor %}
    return load_columns(row, origin[RANK - 1], divisor);
}

// Calls `load_row` for each row at `offset` along axis 0, and combines what the windows share.
fn load_slab(offset: i32) -> array<State, SLAB> {
    {{ slab_body }}
}

// Stores the block's results in the row that lies at `offsets` from its first, if that row exists.
fn store_row(states: array<State, GROUP>, offsets: array<i32, RANK - 1>) {
    var row = unchecked(outer);
    var divisor = Real(1.0);
{% for a in range(last) %}
    let place{{ a }} = block[{{ a }}] * {{ patterns[a].taps | length }} + offsets[{{ a }}];
    row = flattened(row, u.axes[{{ a }}].writes, Coord(place{{ a }}, place{{ a }} < u.axes[{{ a }}].writes, false));
    divisor *= target_divisor{{ a }}(place{{ a }});
{% endfor %}
    if row.inside {
        store_group(states, row.at, block[RANK - 1] * GROUP, divisor);
    }
}

fn run_thread() {
{% for a in range(1, rank) | reverse %}
    block[{{ a }}] = next_coord(u.blocks{{ a }});
    origin[{{ a }}] = u.origin{{ a }} + block[{{ a }}] * {{ patterns[a].advance }};
{% endfor %}
{% if walks %}
    let segment = next_coord(u.segments);
    outer = i32(thread_number);
{% for offset in range(first.kept) %}
    var kept{{ offset }} = array<State, SLAB>();
{% endfor %}
    // The turns before 0 only fill the kept slabs.
    for (var turn = -{{ first.warm_up }}; turn < u.turns; turn++) {
        block[0] = segment * u.turns + turn;
        origin[0] = u.origin0 + block[0] * ADVANCE;
{% for offset in range(first.reach) if first.is_read(offset) %}
        let slab{{ offset }} = {{ ("kept%d" if offset < first.kept else "load_slab(%d)") % offset }};
{% endfor %}
{% for offset in range(first.kept) if first.is_read(offset + first.advance) %}
        kept{{ offset }} = slab{{ offset + first.advance }};
{% endfor %}
        if turn >= 0 {
            // Combines the slabs, and calls `store_row` for each row of results.
            {{ store_block(patterns, reducer, footprint) }}
        }
    }
{% else %}
    // Only the last axis is pooled, so a thread has one row.
    block[0] = i32(thread_number);
    origin[0] = u.origin0 + block[0];
    let slab0 = load_slab(0);
    {{ store_block(patterns, reducer, footprint) }}
{% endif %}
}
