"""Estimates how long the shaders take for an op, so that `auto` can choose an engine."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from poolgpu._ops.geometry.footprint import run_count
from poolgpu._ops.geometry.tiles import lines_of
from poolgpu._ops.networks import MAX_TAPS
from poolgpu._ops.norms import Weighted
from poolgpu._ops.op import Op
from poolgpu._ops.order import OrderStatistic
from poolgpu._ops.smooth import Smooth
from poolgpu.shaders.sorting import sorted_tiles


class Speed(NamedTuple):
    """What shaders cost on a kind of adapter, in nanoseconds."""

    call: float
    """A call that does nothing."""
    byte: float
    """Sending or fetching one byte."""
    load: float
    """Loading and combining one cell."""


# Only llvmpipe was measured. Its figures are raised by a third, as it competes with torch's threads
# for the cores. The others assume a copy on the host and, for a discrete GPU, one over PCIe.
SPEEDS = {
    "software": Speed(call=6e5, byte=0.22, load=0.55),
    "integrated": Speed(call=5e5, byte=0.1, load=0.05),
    "discrete": Speed(call=5e5, byte=0.17, load=0.01),
}


def nanoseconds(
    ops: Sequence[Op], planes: tuple[int, ...], dtype: torch.dtype, speed: Speed
) -> float:
    """The time with all transfers. It is linear in the rates, which `tune` fits."""
    return sum(_of_one(op, math.prod(planes), dtype, speed) for op in ops)


def _of_one(op: Op, planes: int, dtype: torch.dtype, speed: Speed) -> float:
    cells, outs = planes * math.prod(op.window.sizes), planes * math.prod(op.window.outs)
    window, finds_winners = op.window.trimmed(), len(op.dtypes(dtype)) > 1
    # A norm's gradient reads both the input and the result.
    nbytes = (cells + outs) * dtype.itemsize * (2 if isinstance(op, Weighted) else 1)
    nbytes += outs * (finds_winners or "winners" in op.operands)
    if isinstance(op, OrderStatistic) and op.reducer.sorts:
        if window.taps <= MAX_TAPS and dtype.itemsize < 8:  # A sorting network.
            loads = outs * window.taps * 1.5
        else:
            loads = 1.7 * planes * sorted_tiles.loads(lines_of(window.axes), op.own_rank)
            # However few windows share a tile, each cell is sorted. 64 bits take two words.
            loads = max(loads, 8 * cells * math.log2(window.taps + 1)) * max(dtype.itemsize / 5, 1)
    elif window.footprint is not None:  # Tables of runs, and two entries or more for each run.
        loads = 15 * cells + 5 * outs * run_count(window.footprint, window.kernel)
        loads *= op.reducer.state_values + finds_winners
    elif window.placement == "listed":  # Each window loads its starts, and then each of its cells.
        loads = outs * (window.cells + 4 * len(window.axes))
    else:
        # A scan loads a cell a few times on each axis, however long its windows are.
        loads = max(cells, outs) * sum(min(a.kernel / a.stride, 4) / 2 for a in window.axes)
        loads *= op.reducer.state_values * (1.6 if isinstance(op, Smooth) else 1) + finds_winners
    return speed.call + speed.byte * nbytes + speed.load * loads
