"""Tile sizes and hand-over points, one table for each class of adapter."""

from typing import NamedTuple


class Tuning(NamedTuple):
    workgroup: int
    """Threads in a workgroup."""
    min_threads: int
    """Threads that keep the adapter busy. Axes are cut into segments until there are as many."""
    min_steps: int
    """The shortest segment that a tile's thread walks, in rows."""
    line_results: int
    """Results of a thread along the one pooled axis."""
    tile_columns: int
    """Source columns that a tile's thread aims to read in each row."""
    tile_channels: int
    """The same where the columns are channels."""
    tile_middle: int
    """Results of a tile's thread along an axis that is neither the first nor the last."""
    across: int
    """Results in neighbouring columns or rows that a thread makes with one set of bounds."""
    broadcast: int
    """Neighbouring cells that a thread fills from one value."""
    run_windows: int
    """The fewest windows that one thread of `put-runs` reads."""
    band: int
    """The columns in a band of workspace that is walked down, or 0 for plain rows."""
    lockstep: int
    """The threads in the lanes of a CPU's vector, or 0 for a GPU."""


# llvmpipe runs eight threads in lockstep, and loads or stores for each of them in turn. Starting a
# thread costs as much as two loads, so threads are few and long, and share loads among results.
SOFTWARE = Tuning(
    workgroup=32,
    min_threads=256,
    min_steps=32,
    line_results=16,
    tile_columns=16,
    tile_channels=8,
    tile_middle=2,
    across=8,
    broadcast=32,
    run_windows=256,
    band=16,
    lockstep=8,
)

# A GPU wants many short threads, with neighbours on neighbouring addresses. Not yet measured.
HARDWARE = Tuning(
    workgroup=128,
    min_threads=131_072,
    min_steps=4,
    line_results=4,
    tile_columns=4,
    tile_channels=4,
    tile_middle=2,
    across=4,
    broadcast=4,
    run_windows=16,
    band=0,
    lockstep=0,
)


class Speed(NamedTuple):
    """What shaders cost on a kind of adapter, in nanoseconds. `auto` chooses by these."""

    call: float
    """A call that does nothing."""
    byte: float
    """Sending or fetching one byte."""
    load: float
    """Loading and combining one cell."""


# Only llvmpipe was measured. Its figures are raised by a third, as it fights torch's threads for
# the cores. The others suppose a copy on the host and, for a discrete GPU, one over PCIe.
SPEEDS = {
    "software": Speed(call=6e5, byte=0.22, load=0.55),
    "integrated": Speed(call=5e5, byte=0.1, load=0.05),
    "discrete": Speed(call=5e5, byte=0.17, load=0.01),
}
