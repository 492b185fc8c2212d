"""Which engine `auto` gives an op on CPU tensors: the one that a small model expects to be faster.

Nothing is timed. The choice follows from the op, its operand's shape and dtype, the adapter and its
profile.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from poolgpu._core.bag_ops import BagOp
from poolgpu._core.footprint import run_count
from poolgpu._core.norms import Norm, Weighted
from poolgpu._core.op import Op, Operands
from poolgpu._core.order import MAX, MEDIAN, Indices, OrderStatistic, Put
from poolgpu._core.smooth import Gradient, Smooth, Tangent, Variance
from poolgpu._core.sums import Sum
from poolgpu._core.tiles import lines_of
from poolgpu._torch import engine as tensor_ops
from poolgpu._webgpu.device import planned_adapter
from poolgpu._webgpu.profile_store import possible_speeds, speed_of
from poolgpu._webgpu.speeds import Speed
from poolgpu.shaders import sorted_tiles
from poolgpu.shaders.median_tile import MAX_TAPS

FEW_CELLS = 4096
"""Up to here no adapter can win, whatever the op."""


class Route(NamedTuple):
    backend: str
    reason: str


_TOO_SMALL = Route("torch", "no adapter could win back its round trip and transfers")


def route(op: Op, operands: Operands) -> Route:
    """It lists the adapters only if one of them might win, and opens none."""
    return _route(op, operands[0].shape, operands[0].dtype)


@functools.lru_cache(maxsize=512)
def _route(op: Op, shape: torch.Size, dtype: torch.dtype) -> Route:
    window, (_, cells, outs) = op.window, _extents(op, shape)
    if max(cells, outs) <= FEW_CELLS or not (cells and outs):
        return _TOO_SMALL
    if isinstance(op, BagOp):
        return Route("torch", "laying the cells out and sending them takes as long as pooling them")
    if dtype.itemsize == 8 or window.placement == "indexed" or _has_indices(op):
        return Route("torch", "shaders have no quick way with 64-bit values or with indices")
    if isinstance(op, Tangent) and isinstance(op.of, Variance):
        return Route("torch", "shaders lose digits along a tangent that is itself far from 0")
    ours, theirs = estimates(op, shape, dtype)
    if all(ours <= theirs(speed) for speed in possible_speeds()):
        return _TOO_SMALL
    adapter = planned_adapter()
    if adapter is None:
        return Route("torch", "there is no adapter")
    time = theirs(speed_of(adapter))
    times = f"{time / 1e6:.2g} ms on {adapter.name}, against {ours / 1e6:.2g} in tensor ops"
    return Route("webgpu" if time < ours else "torch", f"shaders would take about {times}")


def estimates(
    op: Op, shape: torch.Size, dtype: torch.dtype
) -> tuple[float, Callable[[Speed], float]]:
    """The nanoseconds in tensor ops, and those in shaders of any speed, which `tune` fits."""
    step, (planes, cells, outs) = _step(op, dtype), _extents(op, shape)

    def in_shaders(speed: Speed) -> float:
        return sum(_in_shaders(each, cells, outs, dtype, speed) for each in step)

    return sum(tensor_ops.nanoseconds(each, planes, dtype) for each in step), in_shaders


def _extents(op: Op, shape: torch.Size) -> tuple[tuple[int, ...], int, int]:
    """The planes' shape, and the numbers of cells and of windows."""
    planes = tuple(shape[: -len(op.window.axes)])
    return planes, math.prod((*planes, *op.window.sizes)), math.prod((*planes, *op.window.outs))


def _step(op: Op, dtype: torch.dtype) -> list[Op]:
    """What to weigh for `op`, so that a backward goes where its forward went.

    A change of engine costs milliseconds on a software adapter, whose threads and torch's each spin
    on the cores that the other needs.
    """
    window = op.window
    if isinstance(op, Sum):
        return [Sum(window, op.divisor)]
    if isinstance(op, Gradient | Tangent):
        return [op.of]
    finds_winners = (
        isinstance(op, OrderStatistic) and op.keeps_winners and op.reducer.is_associative
    )
    if finds_winners or (isinstance(op, Put) and op.winners_advance):
        return [OrderStatistic(window, MAX, keeps_winners=True), Put(window)]
    if isinstance(op, Put) and window.footprint is None and window.taps <= MAX_TAPS:
        return [OrderStatistic(window, MEDIAN, keeps_winners=True)]
    if (isinstance(op, Norm) and op.is_precise) or isinstance(op, Weighted):
        norm = Norm(window, op.p)
        return [norm, Weighted(window, op.p, norm.power, norm.power, dtype, transposed=True)]
    return [op]


def _has_indices(op: Op) -> bool:
    return isinstance(op, Indices) or (isinstance(op, OrderStatistic) and op.has_wide_winners)


def _in_shaders(op: Op, cells: int, outs: int, dtype: torch.dtype, speed: Speed) -> float:
    """The nanoseconds of a call on so many `cells` and windows, transfers included."""
    window, finds_winners = op.window.trimmed(), len(op.dtypes(dtype)) > 1
    # A norm's gradient reads both the input and the result.
    nbytes = (cells + outs) * dtype.itemsize * (2 if isinstance(op, Weighted) else 1)
    nbytes += outs * (finds_winners or "winners" in op.operands)
    if isinstance(op, OrderStatistic) and op.reducer.sorts:
        if window.taps <= MAX_TAPS:  # A sorting network.
            loads = outs * window.taps * 1.5
        else:
            planes = outs // math.prod(window.outs)
            loads = 1.7 * planes * sorted_tiles.loads(lines_of(window.axes), op.own_rank)
    elif window.footprint is not None:  # Tables of runs, and two entries or more for each run.
        loads = 15 * cells + 5 * outs * run_count(window.footprint, window.kernel)
        loads *= op.reducer.state_values + finds_winners
    else:
        # A scan loads a cell a few times on each axis, however long its windows are.
        loads = max(cells, outs) * sum(min(a.kernel / a.stride, 4) / 2 for a in window.axes)
        loads *= op.reducer.state_values * (1.6 if isinstance(op, Smooth) else 1) + finds_winners
    return speed.call + speed.byte * nbytes + speed.load * loads
