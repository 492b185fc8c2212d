"""Binds the variance along one axis, and the variance and the logsumexp of whole planes."""

import math

import torch
from torch import Tensor

from poolgpu._engines.base import DeclinedError
from poolgpu._engines.cpp import library
from poolgpu._engines.cpp.layout import MOST_COPIED, Layout
from poolgpu._engines.cpp.library import Function, Kernel
from poolgpu._engines.cpp.walks import VISIT
from poolgpu._ops.op import Run
from poolgpu._ops.smooth import STD, Gradient, LogSumExp, Smooth, Variance

_LONGEST = 4096
"""Longer running sums lose too many digits."""


def _rolling(op: Smooth, layout: Layout, dtype: torch.dtype) -> tuple[Function, float] | None:
    axis, *others = layout.axes
    is_sliding = layout.window.placement == "sliding" and axis.dilation == 1
    if others or not (is_sliding and isinstance(op, Variance)) or axis.kernel > _LONGEST:
        return None
    plan = layout.samples, layout.channels, *layout.packed([axis])[-7:]
    time = VISIT * math.prod(layout.planes) * (4 * axis.size + 6 * axis.out)
    options = int(op.reducer is STD), float(op.correction)
    return library.bound("rolling.cpp", (*plan, *options), 3, time, DTYPE=dtype), time


def _whole(
    op: Smooth, layout: Layout, dtype: torch.dtype, transposed: bool
) -> tuple[Function, float] | None:
    cells, correction = layout.window.cells, op.correction if isinstance(op, Variance) else 0
    is_known = isinstance(op, Variance | LogSumExp) and cells > correction
    if not (is_known and layout.window.is_whole()) or dtype == torch.float64:
        return None
    plan = layout.samples, cells, layout.channels, float(correction)
    time = VISIT * math.prod(layout.planes) * (cells / 2 + 20)
    macros = {"DTYPE": dtype, "STATISTIC": op.reducer.name.upper(), "TRANSPOSED": transposed}
    return library.bound("wholes.cpp", plan, 3, time, **macros), time


def kernel(op: Smooth, planes: tuple[int, ...], dtype: torch.dtype, careful: Run) -> Kernel | None:
    layout = Layout(op.window, planes)
    if (found := _whole(op, layout, dtype, False) or _rolling(op, layout, dtype)) is None:
        return None
    (pool, time), cells, values = found, layout.cells(dtype), layout.windows(dtype)

    def run(x: Tensor, mask: None) -> Tensor:
        x, y = cells.dense(x, MOST_COPIED), values.new()
        if pool(x.data_ptr(), y.data_ptr(), 0):
            torch.where(y.isnan(), careful(op, x, None), y, out=y)
        return y

    return Kernel(run, time)


def gradient(
    op: Gradient, planes: tuple[int, ...], dtype: torch.dtype, careful: Run
) -> Kernel | None:
    layout = Layout(op.window, planes)
    if (found := _whole(op.of, layout, dtype, True)) is None:
        return None
    (spread, time), cells, values = found, layout.cells(dtype), layout.windows(dtype)

    def run(grad: Tensor, x: Tensor, mask: None) -> Tensor:
        if x.dtype is not dtype:  # A higher derivative has widened one of the two.
            raise DeclinedError
        grad, x, out = values.dense(grad), cells.dense(x, MOST_COPIED), cells.new()
        if spread(x.data_ptr(), grad.data_ptr(), out.data_ptr()):
            raise DeclinedError
        return out

    return Kernel(run, time)
