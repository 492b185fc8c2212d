"""Tile sizes and hand-over points, one table for each class of adapter."""

from typing import Annotated, NamedTuple, get_type_hints

from poolgpu.shaders._limits import Limits


class Tuning(NamedTuple):
    """Beside each knob stand the values that `python -m poolgpu tune` tries and a profile may hold.

    They ascend and include those of both tables. Any mix of them must give right results.
    Users' profiles name the knobs, so one whose meaning changes must get a new name.

    The defaults suit llvmpipe, which runs eight threads in lockstep but loads for one at a time.
    Starting a thread costs two loads, so threads are few and long, and share loads among results.
    """

    workgroup: Annotated[int, (16, 32, 64, 128, 256)] = 32
    """Threads in a workgroup."""
    min_threads: Annotated[int, (64, 256, 2048, 16_384, 65_536, 131_072, 524_288)] = 256
    """Threads that keep the adapter busy. Axes are cut into segments until there are as many."""
    min_steps: Annotated[int, (1, 2, 4, 8, 16, 32, 64)] = 32
    """The shortest segment that a tile's thread walks, in rows."""
    line_results: Annotated[int, (2, 4, 8, 16, 32)] = 16
    """Results of a thread along the one pooled axis."""
    tile_columns: Annotated[int, (2, 4, 8, 16, 32)] = 16
    """Source columns that a tile's thread aims to read in each row."""
    tile_channels: Annotated[int, (2, 4, 8, 16)] = 8
    """The same where the columns are channels."""
    across: Annotated[int, (1, 2, 4, 8, 16)] = 8
    """Results in neighbouring columns or rows that a thread makes with one set of bounds."""
    broadcast: Annotated[int, (4, 8, 16, 32, 64)] = 32
    """Neighbouring cells that a thread fills from one value."""
    run_windows: Annotated[int, (4, 16, 64, 256, 1024)] = 256
    """The fewest windows that one thread of `put-runs` reads."""
    lockstep: Annotated[int, (0, 4, 8, 16)] = 8
    """The threads that a CPU runs together, as the lanes of one vector, or 0 for a GPU."""
    tile_middle: Annotated[int, (1, 2, 4)] = 2
    """Results of a tile's thread along an axis that is neither the first nor the last."""
    team_turns: Annotated[int, (1, 2, 4, 8, 16)] = 4
    """The turns that a thread of `cooperative` takes, to repay its part in the team's tree."""
    box_slots: Annotated[int, (1, 2, 4, 8)] = 4
    """The words that a thread of `box` or `cooperative` loads in one turn."""
    box_turns: Annotated[int, (32, 128, 512, 2048, 8192)] = 2048
    """The most turns that such a thread takes. A larger window is shared among more."""
    span_cells: Annotated[int, (4, 8, 16)] = 8
    """The cells that a thread of `doubling` holds."""
    step_states: Annotated[int, (16, 32, 64)] = 64
    """The most states in a block of a scan, in all its columns. A wide state counts twice."""

    # The hand-over points between variants.
    team_terms: Annotated[int, (9, 33, 65, 257, 1025)] = 33
    """The shortest overlapping window that a team shares. Shorter ones get a thread each."""
    line_overlap: Annotated[int, (3, 7, 15, 31)] = 15
    """Where more 1d windows than this hold a cell, a scan beats a tile."""
    tile_overlap: Annotated[int, (3, 5, 7, 9, 13)] = 7
    """The same along the first of several axes."""
    loop_overlap: Annotated[int, (2, 4, 8)] = 4
    """Where no more windows than this hold a cell, a plain loop across rows beats sharing loads."""
    tile_terms: Annotated[int, (16, 32, 64, 128)] = 64
    """Above this many sources for one result, a pass for each axis beats a tile."""
    long_stride: Annotated[int, (3, 5, 9, 17)] = 9
    """From this stride on, a tile's turn loads so many rows that a loop over them is faster."""
    far_rows: Annotated[int, (3, 6, 12, 24)] = 12
    """A broadcast beats a tile where the stride is so many times the windows that cover a cell."""


CHOICES: dict[str, tuple[int, ...]] = {
    knob: hint.__metadata__[0] for knob, hint in get_type_hints(Tuning, include_extras=True).items()
}


SOFTWARE = Tuning()

# A GPU wants many short threads, with neighbours on neighbouring addresses, and states that fit its
# registers. This table is fitted to the figures of docs/gpu-proxies.md, and has not been timed.
HARDWARE = Tuning(
    workgroup=128,
    min_threads=131_072,
    min_steps=4,
    line_results=2,
    tile_columns=2,
    tile_channels=4,
    across=4,
    broadcast=4,
    run_windows=16,
    lockstep=0,
    box_slots=1,
    box_turns=128,
    step_states=32,
    long_stride=5,
)


def table_for(limits: Limits) -> Tuning:
    """The table of the adapter's class, with what was measured on this one."""
    return (SOFTWARE if limits.software else HARDWARE)._replace(**dict(limits.tuned))
