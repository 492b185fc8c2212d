"""About how many nanoseconds a CPU takes over an op, in chunks and by torch's kernels.

The constants were fitted on two cores. They are never scaled by the number of threads, since the
choices that follow from them decide a result's last bits.
"""

import functools
import math
from functools import singledispatch
from typing import Literal

import torch

from poolgpu._engines.tensor import sorting
from poolgpu._engines.tensor.traversal import folds
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry.footprint import run_count
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.norms import Norm, Weighted
from poolgpu._ops.op import Op
from poolgpu._ops.order import OrderStatistic, WinnerGather
from poolgpu._ops.smooth import LOGSUMEXP, SOFT, Smooth
from poolgpu._ops.sums import Reduce
from poolgpu._ops.tensors import working_dtype

_PASS = 0.15
"""One elementwise op on one float32 cell, with its share of the traffic to memory."""
_OP = 13_000
"""One op on no cells, with the Python around it."""
LANES = 8
"""The channels that a channels_last kernel takes at once. It takes the rest one by one."""

Kernel = Literal["max", "sum", "row max"]
_KERNELS: dict[tuple[Kernel, bool], tuple[float, float]] = {
    ("max", False): (10, 0.5),
    ("max", True): (0.2, 0.07),
    ("sum", False): (3.5, 0.3),
    ("sum", True): (0.1, 0.06),
    ("row max", False): (0.1, 0.05),
    ("row max", True): (0.1, 0.14),
}
"""The time for each window, and for each of its cells. True is for innermost channels or, in the
kernel for rows, a stride."""


def of_kernel(kernel: Kernel, window: Window, planes: tuple[int, ...], dtype: torch.dtype) -> float:
    """The time of torch's kernel."""
    taps = math.prod(_lengths(window))
    slow, fast = (
        per_window + per_cell * taps
        for per_window, per_cell in (_KERNELS[kernel, each] for each in (False, True))
    )
    if kernel == "row max":
        rate = (fast if window.axes[0].stride > 1 else slow) * (1 if dtype.itemsize > 2 else 8)
        rate += 2 * taps / window.axes[0].out  # Its vectors run across the windows.
    elif window.channels_last:
        channels, width = planes[-1], max(dtype.itemsize / 4, 1)
        rate = fast * width + (0.1 * slow * (channels % LANES) + 10 + 2 * taps) / channels
    else:
        rate = slow
    return rate * math.prod(planes) * math.prod(window.outs)


def _lengths(window: Window) -> list[float]:
    """The mean number of cells that a window has along each axis."""
    if window.placement == "adaptive":
        return [a.size / a.out + 1 - math.gcd(a.size, a.out) / a.out for a in window.axes]
    return [min(axis.kernel, axis.size) for axis in window.axes]


def _sweep(window: Window, is_idempotent: bool) -> tuple[float, float]:
    """The elementwise passes that reduce one plane, in cells, and the ops that make them."""
    window = window.trimmed()
    size, passes, ops = float(math.prod(window.sizes)), 0.0, 0.0
    if window.footprint is not None:
        runs = run_count(window.footprint, window.kernel)
        return size * (2 + min(runs / 2, max(window.kernel))) + runs * math.prod(window.outs), runs
    for dim, (axis, length) in enumerate(zip(window.axes, _lengths(window), strict=True), 1):
        is_innermost = dim == len(window.axes) and not window.channels_last
        if window.placement == "sliding":
            reach = (axis.out - 1) * axis.stride + axis.span
            each = folds.cost(axis.kernel, axis.stride, axis.dilation, is_innermost, is_idempotent)[
                0
            ]
            passes += (
                size * min(reach / axis.size, 4) * (each + (axis.kernel > 4 < reach - axis.size))
            )
        else:
            passes += size / axis.size * axis.out * (length + 1) * (12 if is_innermost else 8)
            ops += 4
        size *= axis.out / axis.size
        ops += 1.5 * math.log2(length + 1)
    return passes, ops


@singledispatch
def _work(op: Op, dtype: torch.dtype) -> tuple[float, float]:
    """The float32 passes over one plane, in cells, and the ops, that `op` takes in chunks."""
    return 20 * (math.prod(op.window.sizes) + math.prod(op.window.outs)), 15


@_work.register
def _reduce(op: Reduce, dtype: torch.dtype) -> tuple[float, float]:
    (passes, ops), width = _sweep(op.window, False), working_dtype(dtype).itemsize / 4
    ends = math.prod(op.window.outs) + math.prod(op.window.sizes) * (
        dtype.itemsize < 4 or op.transposed
    )
    return (passes + ends) * width, ops + 5


@_work.register
def _statistic(op: OrderStatistic, dtype: torch.dtype) -> tuple[float, float]:
    window, width = op.window, max(dtype.itemsize / 4, 1)
    cells, outs = math.prod(window.sizes), math.prod(window.outs)
    passes, ops = _sweep(window, True)
    if not op.keeps_winners:
        if dtype.itemsize < 4:
            return (passes + 4 * (cells + outs)) / 2, ops + 12
        return (passes + cells + outs) * width, ops + 8
    if is_stacked(op, dtype):
        return _stacked(window, dtype)
    return _by_keys(window, dtype)


@functools.lru_cache(maxsize=512)
def is_stacked(op: OrderStatistic, dtype: torch.dtype) -> bool:
    """Whether winners come quicker from `stacked` taps than from keys."""
    window = op.window
    if not (op.keeps_winners and dtype.is_floating_point and window.placement == "sliding"):
        return False
    stacked, by_keys = _stacked(window, dtype), _by_keys(window, dtype)
    return (
        window.is_box
        and not window.channels_last
        and stacked < by_keys
        and stacked[1] <= 2 * by_keys[1]
    )


def _stacked(window: Window, dtype: torch.dtype) -> tuple[float, float]:
    first, last, outs = window.axes[0], window.axes[-1], math.prod(window.outs)
    walked = min(first.stride / first.kernel, 1) if len(window.axes) > 1 == first.dilation else 1
    copies = outs * window.cells * walked * (3 if last.stride > 1 else 1) * (1 + 16 / last.out)
    rows = math.prod(window.outs[len(window.axes) > 1 :])
    kernel = outs * (2 + window.cells / 2) * (1 + 24 / rows)
    ops = 15 + 2 * math.prod(axis.kernel for axis in window.axes[len(window.axes) > 1 :])
    return (math.prod(window.sizes) + copies * ops / 20 + kernel) * max(dtype.itemsize / 4, 1), ops


def _by_keys(window: Window, dtype: torch.dtype) -> tuple[float, float]:
    (passes, ops), cells, outs = (
        _sweep(window, True),
        math.prod(window.sizes),
        math.prod(window.outs),
    )
    if dtype.itemsize == 8:
        return 25 * passes + 25 * cells + 20 * outs, 8 * ops + 25
    return 2 * passes + 11 * cells + 10 * outs, ops + 25


@_work.register
def _smooth(op: Smooth, dtype: torch.dtype) -> tuple[float, float]:
    """Its quickest method makes one float32 sum, two, or two in float64."""
    (passes, ops), window = _sweep(op.window, False), op.window
    sums = {LOGSUMEXP: 1, SOFT: 2}.get(op.reducer, 4)
    ends = 8 * math.prod(window.sizes) + (6 + 5 * sums) * math.prod(window.outs)
    return sums * passes + ends, 2 * ops + 20


@_work.register
def _of_empty_windows(op: MinCountMask | FillEmpty, dtype: torch.dtype) -> tuple[float, float]:
    passes, ops = _sweep(op.window, False)
    return passes + 5 * math.prod(op.window.outs), ops + 5


@_work.register
def _take(op: WinnerGather, dtype: torch.dtype) -> tuple[float, float]:
    return math.prod(op.window.sizes) + 16 * math.prod(op.window.outs), 15


@_work.register
def _norm(op: Norm | Weighted, dtype: torch.dtype) -> tuple[float, float]:
    passes, ops = _sweep(op.window, False)
    cells, outs = math.prod(op.window.sizes), math.prod(op.window.outs)
    if op.p in (1, 2, 3, 4):  # in float32
        return passes + 2 * cells + 8 * outs, ops + 15
    power = 2 if op.p % 1 == 0 else 30
    return 2 * passes + (6 + power) * cells + (20 + power) * outs, ops + 15


def in_chunks(op: Op, planes: tuple[int, ...], dtype: torch.dtype) -> float:
    """The time of the engine's own algorithms."""
    if isinstance(op, OrderStatistic) and op.reducer.sorts:
        return 40 * _OP + sorting.nanoseconds(op, math.prod(planes), dtype)
    passes, ops = _work(op, dtype)
    return _PASS * passes * math.prod(planes) + _OP * ops
