"""Calls so small that only the number of steps counts, on torch's kernels and torch's autograd.

An `autograd.Function` alone takes longer than such a call. torch's autograd keeps the input and an
int64 for each window, which is nothing at this size, and it is given a copy, since users may
write to their input before backward.
"""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.kernels import Kernels, kernels_for, row_maxima
from poolgpu._engines.tensor.traversal.runs import covers_all
from poolgpu._ops import overflow
from poolgpu._ops.geometry.window import Axis
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op, Results
from poolgpu._ops.order import MAX, Numbering, OrderStatistic
from poolgpu._ops.sums import Sum

MOST_CELLS = 4096

Pool = Callable[[Tensor], Results]
Average = Callable[[Tensor], Tensor]


@functools.lru_cache(maxsize=512)
def pool_for(op: Op, shape: torch.Size, dtype: torch.dtype, is_differentiated: bool) -> Pool | None:
    """What the user gets from `op` on a CPU tensor with no mask, if torch's ops keep our rules."""
    window, planes = op.window, tuple(shape[: -len(op.window.axes)])
    most = math.prod(planes) * max(math.prod(window.sizes), math.prod(window.outs))
    if not (dtype.is_floating_point and most <= MOST_CELLS and all(shape) and all(window.outs)):
        return None
    kernels = kernels_for(window, planes)
    if kernels is None or (is_differentiated and window.channels_last):
        return None
    if type(op) is OrderStatistic and op.reducer is MAX and op.numbering in (None, Numbering()):
        if kernels.is_row and not (is_differentiated or op.numbering):
            return functools.partial(row_maxima, axis=kernels.window.axes[0])
        return _maximum(op, kernels, dtype, is_differentiated)
    if kernels.is_row and len(planes) == 2:
        # As images with a row for each channel, the input and the result need no view.
        rows = Axis(planes[1], planes[1], 1)
        kernels = kernels_for(window._replace(axes=(rows, *window.axes)), planes[:1]) or kernels
    most_terms = max(base.terms(kernels.window, transposed) for transposed in (False, True))
    if not (type(op) is Sum or type(op) is Norm) or most_terms > base.MOST_CELLS:
        return None
    division = kernels.division(op.divisor)
    if division is None:
        return None
    if isinstance(op, Norm):
        return _norm(op, kernels.averaging(division), dtype, is_differentiated)
    return _average(op, kernels.averaging(division), dtype, is_differentiated)


def _average(op: Sum, average: Average, dtype: torch.dtype, is_differentiated: bool) -> Pool:
    may_overflow, is_half = overflow.may_overflow(op, dtype), dtype.itemsize < 4

    def pool(x: Tensor) -> Tensor:
        u = x.float() if is_half else x.clone() if is_differentiated else x
        y = average(u)
        if may_overflow and not overflow.looks_finite(y):
            # The gradient does not depend on the values, so they are corrected behind autograd.
            overflow.guarded(lambda op, u, mask: average(u), op, y.detach(), u.detach(), None, None)
        return y.to(dtype) if is_half else y

    return pool


def _maximum(
    op: OrderStatistic, kernels: Kernels, dtype: torch.dtype, is_differentiated: bool
) -> Pool:
    if not is_differentiated:
        return kernels.maximum if op.numbering else kernels.largest

    def pool(x: Tensor) -> Results:
        values, indices = kernels.maximum(x.clone() if dtype.itemsize > 2 else x.float())
        values = values if dtype.itemsize > 2 else values.to(dtype)
        return (values, indices.clone()) if op.numbering else values

    return pool


def _norm(op: Norm, average: Average, dtype: torch.dtype, is_differentiated: bool) -> Pool | None:
    """float64 holds these powers of any narrower float."""
    if dtype == torch.float64 or not 1 <= op.p <= 6 or op.floor is not None:
        return None
    if is_differentiated and not covers_all(op.window):  # A NaN in no window has no gradient.
        return None

    def pool(x: Tensor) -> Tensor:
        u = x.double().abs() if op.absolute else x.double()
        sums = average(u**op.p)
        if is_differentiated:  # The same values, but their root has a gradient of 0 at 0.
            sums = sums.sign() * sums.abs().relu()
        return (sums ** (1 / op.p)).to(dtype)

    return pool
