"""Binds the kernels that reduce box windows an axis at a time: sums, extremes and norms."""

import functools
import math
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from poolgpu._engines.base import DeclinedError
from poolgpu._engines.cpp import library, tiles
from poolgpu._engines.cpp.layout import MOST_COPIED, Layout
from poolgpu._engines.cpp.library import Function, Kernel
from poolgpu._ops import overflow
from poolgpu._ops.divisor import common_divisor, counted_cells
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Run
from poolgpu._ops.order import MAX, MIN, OrderStatistic, winner_dtype
from poolgpu._ops.sums import Sum

STEP = 0.4
"""The nanoseconds in which a core loads a vector and adds it."""


def _division(op: Sum | Norm | OrderStatistic, layout: Layout) -> tuple[list[int], float]:
    """`has_counts` and `counted` of the `Plan`, and its `divisor`."""
    window, divisor = op.window, 1 if isinstance(op, OrderStatistic) else op.divisor
    if (common := common_divisor(window, divisor)) is not None:
        return [0, *layout.packed(layout.axes)], float(common)
    counted = list(window.axes)
    for at, axis in enumerate(counted if window.placement == "sliding" else []):
        low, high = counted_cells(window, axis, divisor)
        counted[at] = axis._replace(size=high - low, begin=axis.begin + low)
    return [1, *layout.packed(counted)], 1 / window.cells if divisor == "overhang" else 1.0


def _bound(
    source: str,
    count: int,
    op: Sum | Norm | OrderStatistic,
    layout: Layout,
    dtype: torch.dtype,
    transposed: bool = False,
    **macros: object,
) -> tuple[Function, float] | None:
    """A source's function on `count` addresses, and its time."""
    (has_counts, *counted), divisor = _division(op, layout)
    if transposed and any(axis.dilation > 1 for axis in layout.axes):
        return None
    if has_counts and len(layout.axes) < len(op.window.axes):  # One window, trimmed to the input.
        return None
    is_norm = isinstance(op, Norm)
    # What takes arithmetic to load is loaded only once.
    is_staged = (is_norm or bool(has_counts)) if transposed else is_norm and _rereads(layout)
    if (tiling := tiles.quickest(layout, transposed, library.lanes(dtype), is_staged)) is None:
        return None
    power = float(op.p) if isinstance(op, Norm) else 0.0
    plan = *layout.geometry(), *tiling.packed(), winner_dtype(op.window).itemsize
    time = STEP * tiling.steps() * (2 if is_norm or len(op.dtypes(dtype)) > 1 else 1)
    macros |= {"DTYPE": dtype, "TRANSPOSED": transposed, "OVERLAPS": any(tiling.overlaps)}
    numbers = *plan, has_counts, *counted, divisor, power
    return library.bound(source, numbers, count, time, **macros), time


def _rereads(layout: Layout) -> bool:
    """Whether the first pass of a forward sweep loads a number several times."""
    first, *others = layout.axes
    if layout.window.placement == "adaptive" or first.out == 1:
        return False
    is_narrow = layout.channels * math.prod([axis.size for axis in others]) < 8
    return is_narrow or first.kernel > first.stride


def sums(op: Sum, planes: tuple[int, ...], dtype: torch.dtype, careful: Run) -> Kernel | None:
    layout = Layout(op.window, planes)
    if (found := _bound("sums.cpp", 2, op, layout, dtype, op.transposed)) is None:
        return None
    (pool, time), forms = found, (layout.cells(dtype), layout.windows(dtype))
    given, made = forms[::-1] if op.transposed else forms
    most = math.inf if op.transposed else MOST_COPIED

    def run(x: Tensor, mask: None = None) -> Tensor:
        x, y = given.dense(x, most), made.new()
        if pool(x.data_ptr(), y.data_ptr()) and overflow.may_overflow(op, dtype):
            return overflow.guarded(careful, op, y, x, None, nullcontext)
        return y

    return Kernel(run, time)


def extremes(
    op: OrderStatistic, planes: tuple[int, ...], dtype: torch.dtype, careful: Run
) -> Kernel | None:
    if op.reducer not in (MAX, MIN) or op.window.placement == "listed":
        return None
    layout, macros = Layout(op.window, planes), {"LEAST": op.reducer is MIN}
    found = _bound("extremes.cpp", 3, op, layout, dtype, KEEPS_WINNERS=op.keeps_winners, **macros)
    if found is None:
        return None
    (pool, time), cells = found, layout.cells(dtype)
    values, winners = layout.windows(dtype), layout.windows(winner_dtype(op.window))

    def run(x: Tensor, *others: None) -> Tensor:
        x, y = cells.dense(x, MOST_COPIED), values.new()
        if not pool(x.data_ptr(), y.data_ptr(), 0):
            return y
        del y
        return kernel.run(x)[0] if (kernel := ordered()) else careful(op, x, None, None)

    @functools.cache
    def ordered() -> Kernel | None:
        return extremes(replace(op, keeps_winners=True), planes, dtype, careful)

    def with_winners(x: Tensor, *others: None) -> tuple[Tensor, Tensor]:
        x, y, won = cells.dense(x, MOST_COPIED), values.new(), winners.new()
        pool(x.data_ptr(), y.data_ptr(), won.data_ptr())
        return y, won

    return Kernel(with_winners if op.keeps_winners else run, time)


def _bound_norm(
    op: Norm, layout: Layout, dtype: torch.dtype, transposed: bool
) -> tuple[Function, float] | None:
    if not 1 <= op.p <= 6 or op.floor is not None or op.min_count > 1 or dtype == torch.float64:
        return None
    halves, absolute = -1 if op.p % 0.5 else int(2 * op.p), op.absolute and op.p % 2 != 0
    macros = {"HALVES": halves, "ABSOLUTE": absolute}
    return _bound("norms.cpp", 3 + transposed, op, layout, dtype, transposed, **macros)


def norms(op: Norm, planes: tuple[int, ...], dtype: torch.dtype, careful: Run) -> Kernel | None:
    layout = Layout(op.window, planes)
    if (found := _bound_norm(op, layout, dtype, False)) is None:
        return None
    (pool, time), cells, values = found, layout.cells(dtype), layout.windows(*op.dtypes(dtype))

    def run(x: Tensor, *others: None) -> Tensor:
        x, y = cells.dense(x, MOST_COPIED), values.new()
        if pool(x.data_ptr(), y.data_ptr(), y.data_ptr() * op.is_precise):
            torch.where(y.isnan(), careful(op, x, None, None), y, out=y)
        return y

    return Kernel(run, time)


def norm_gradient(op: Norm, planes: tuple[int, ...], dtype: torch.dtype) -> Kernel | None:
    """It takes the result's gradient, and what a precise `op` saves."""
    layout = Layout(op.window, planes)
    if (found := _bound_norm(op, layout, dtype, True)) is None:
        return None
    (spread, time), cells, windows = found, layout.cells(dtype), layout.windows(torch.float32)

    def run(grad: Tensor, x: Tensor, y: Tensor, *others: None) -> Tensor:
        grad, x, y, out = windows.dense(grad), cells.dense(x), windows.dense(y), cells.new()
        if spread(grad.data_ptr(), x.data_ptr(), y.data_ptr(), out.data_ptr()):
            raise DeclinedError
        return out

    return Kernel(run, time)
