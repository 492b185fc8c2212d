"""About how many nanoseconds a CPU takes over an op, in chunks and by torch's kernels.

Each time is a count of passes over cells and of ops, so a choice rests only on the ratio of `PASS`
to `BOUND_OP`, which were measured on two cores. Times are never scaled by the number of threads,
since the choices that follow from them decide a result's last bits.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import torch

from poolgpu._engines.tensor import sorting
from poolgpu._engines.tensor.traversal import folds
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry.footprint import run_count
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.norms import Norm, Weighted
from poolgpu._ops.op import Op, entry_for
from poolgpu._ops.order import OrderStatistic, WinnerGather
from poolgpu._ops.smooth import LOGSUMEXP, SOFT, Smooth
from poolgpu._ops.sums import Reduce
from poolgpu._ops.tensors import working_dtype

PASS = 0.11
"""One elementwise op on one float32 cell that is in the cache."""
SCALAR = 5 * PASS
"""The same without vectors, as in a gather or along a stride."""
_WINDOW = 65 * PASS
"""torch's kernels take so long to find a window's cells."""
BOUND_OP = 8_000
"""One op on no cells, whose arguments are ready."""
QUICK = 6 * BOUND_OP
"""No chain of steps beats a kernel that is this quick, and a search would outlast the call."""
_PASS, _OP = 1.5 * PASS, 3 * BOUND_OP
"""The same in the general methods, with their traffic to memory and their Python."""
LANES = 8
"""The channels that a channels_last kernel takes at once. It takes the rest one by one."""


class _Timed(Protocol):
    @property
    def nanoseconds(self) -> float: ...


T = TypeVar("T", bound=_Timed)


def quickest(ways: Iterable[T | None]) -> T | None:
    return min(filter(None, ways), key=lambda way: way.nanoseconds, default=None)


def of_kernel(
    kernel: Literal["max", "sum", "spread"], window: Window, planes: tuple[int, ...]
) -> float:
    """The time of torch's pooling kernel, or for `spread` of the backward of its average."""
    taps, windows = math.prod(_lengths(window)), math.prod((*planes, *window.outs))
    scalar, vector = (1.6 * SCALAR, PASS) if kernel == "max" else (0.7 * SCALAR, PASS / 2)
    if not window.channels_last:
        return windows * (_WINDOW + scalar * taps)
    # Each window has a fixed cost, and the channels that fill no vector go one by one.
    channels = planes[-1]
    rest = _WINDOW + taps * (
        2 * SCALAR + (2 if kernel == "max" else 1) * scalar * (channels % LANES)
    )
    time = windows * (2 * PASS + vector * taps + rest / channels)
    if kernel != "spread":
        return time
    return time * (2.4 if math.prod(planes) == channels else 1.5)  # Threads share only the batch.


def of_row_maxima(axis: Axis, rows: int) -> float:
    """The time of torch's kernel for rows, whose vectors run across the windows of a row."""
    each = PASS * (1 + axis.kernel * (0.6 if axis.stride == 1 else 1.6))
    return (rows + (rows == 1)) * (axis.out * each + 10 * SCALAR * axis.kernel)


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
            each, _ = folds.cost(*axis[2:5], is_innermost, is_idempotent)
            is_padded = axis.kernel > 4 and reach > axis.size + 4
            passes += size * min(reach / axis.size, 4) * (each + is_padded)
        else:
            passes += size / axis.size * axis.out * (length + 1) * (12 if is_innermost else 8)
            ops += 4
        size *= axis.out / axis.size
        ops += 1.5 * math.log2(length + 1)
    return passes, ops


class _Work(NamedTuple):
    """An op's float32 passes: so many `_sweep`s, and more for each cell and for each window."""

    sweeps: float
    per_cell: float
    per_window: float
    ops: float
    """Beside those of the sweeps."""
    ops_per_sweep: float = 1

    def total(self, op: Op) -> tuple[float, float]:
        """The passes over one plane, in cells, and the ops."""
        passes, ops = _sweep(op.window, op.reducer.picks_cell) if self.sweeps else (0, 0)
        cells, windows = math.prod(op.window.sizes), math.prod(op.window.outs)
        ends = self.per_cell * cells + self.per_window * windows
        return self.sweeps * passes + ends, self.ops_per_sweep * ops + self.ops


def _reduce(op: Reduce, dtype: torch.dtype) -> _Work:
    width = working_dtype(dtype).itemsize / 4
    return _Work(width, width * (dtype.itemsize < 4 or op.transposed), width, 5)


def _extreme(op: OrderStatistic, dtype: torch.dtype) -> _Work:
    if op.keeps_winners:
        return _stacked(op.window, dtype) if is_stacked(op, dtype) else _by_keys(dtype)
    width = dtype.itemsize / 4
    return _Work(0.5, 2, 2, 12) if width < 1 else _Work(width, width, width, 8)


def _by_keys(dtype: torch.dtype) -> _Work:
    return _Work(25, 25, 20, 25, 8) if dtype.itemsize == 8 else _Work(2, 11, 10, 25)


def _stacked(window: Window, dtype: torch.dtype) -> _Work:
    first, last, has_rows = window.axes[0], window.axes[-1], len(window.axes) > 1
    walked = min(first.stride / first.kernel, 1) if has_rows and first.dilation == 1 else 1
    copies = window.cells * walked * (3 if last.stride > 1 else 1) * (1 + 16 / last.out)
    kernel = (2 + window.cells / 2) * (1 + 24 / math.prod(window.outs[has_rows:]))
    ops, width = 15 + 2 * math.prod(window.kernel[has_rows:]), max(dtype.itemsize / 4, 1)
    return _Work(0, width, (copies * ops / 20 + kernel) * width, ops)


@functools.lru_cache(maxsize=512)
def is_stacked(op: OrderStatistic, dtype: torch.dtype) -> bool:
    """Whether winners come quicker from `stacked` taps than from keys."""
    window = op.window
    is_plain = window.placement == "sliding" and window.is_box and not window.channels_last
    if not (op.keeps_winners and dtype.is_floating_point and is_plain):
        return False
    stacked, by_keys = _stacked(window, dtype).total(op), _by_keys(dtype).total(op)
    return stacked < by_keys and stacked[1] <= 2 * by_keys[1]


def _smooth(op: Smooth, dtype: torch.dtype) -> _Work:
    """Its quickest method makes one float32 sum, two, or two in float64."""
    sums = {LOGSUMEXP: 1, SOFT: 2}.get(op.reducer, 4)
    return _Work(sums, 8, 6 + 5 * sums, 20, 2)


def _norm(op: Norm | Weighted, dtype: torch.dtype) -> _Work:
    power = 2 if op.p % 1 == 0 else 30
    return _Work(1, 2, 8, 15) if op.p in (1, 2, 3, 4) else _Work(2, 6 + power, 20 + power, 15)


_WORK: Mapping[type[Op], Callable[[Any, torch.dtype], _Work]] = {
    Reduce: _reduce,
    OrderStatistic: _extreme,
    Smooth: _smooth,
    Norm: _norm,
    Weighted: _norm,
    MinCountMask: lambda op, dtype: _Work(1, 0, 5, 5),
    FillEmpty: lambda op, dtype: _Work(1, 0, 5, 5),
    WinnerGather: lambda op, dtype: _Work(0, 1, 16, 15),
}


def in_chunks(op: Op, planes: tuple[int, ...], dtype: torch.dtype) -> float:
    """The time of the engine's own algorithms."""
    if isinstance(op, OrderStatistic) and op.reducer.sorts:
        return 40 * _OP + sorting.nanoseconds(op, math.prod(planes), dtype)
    work = entry_for(op, _WORK)
    passes, ops = (work(op, dtype) if work else _Work(0, 20, 20, 15)).total(op)
    window = op.window
    passes *= 3 if window.placement == "listed" else 1  # Each plane gathers by indices of its own.
    if window.channels_last and (window.placement != "sliding" or window.axes[-1].stride > 1):
        passes *= 1 + 2 * LANES / planes[-1]  # Each row of an op has only the channels.
    return _PASS * passes * math.prod(planes) + _OP * ops
