"""Sums and averages."""

import math

import torch
from torch import Tensor

from poolgpu._export import aten
from poolgpu._export.traversal import State, traversal
from poolgpu._export.windows import Windows, counted, kernel_cells, number, padded, presence
from poolgpu._ops.overflow import halves, quotient, room_for
from poolgpu._platform.recorders import is_fixed


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype in which it is summed."""
    if x.is_floating_point():
        return x.float() if x.element_size() < 4 else x
    return x if x.is_quantized or x.dtype == torch.int64 else x.long()


def narrowed(y: Tensor, x: Tensor) -> Tensor:
    """`y` in the dtype of `x`. It records no op if that is what `y` has."""
    return y if y.dtype == x.dtype else y.to(x.dtype)


def _torch_averages_padded(x: Tensor, w: Windows) -> bool:
    fits = aten.has_kernel(x, torch.float64) and aten.takes_padded(w)
    return fits and all([a.dilation == 1 for a in w.axes])  # noqa: C419


def _torch_averages(x: Tensor, w: Windows, counts_padding: bool) -> bool:
    fits = _torch_averages_padded(x, w) and aten.takes_sliding(w)
    for a in w.axes:
        # Runtimes differ on whether an overhang counts as padding.
        fits = fits and not (w.kind == "ceil" and counts_padding and a.begin > 0)
        if fits and len(w.axes) == 3 and (w.kind == "ceil" or a.begin > 0):
            fits = is_fixed(a.size) and a.size >= a.kernel  # In 3d, torch refuses a shorter axis.
    return fits


def _added(state: State, dim: int) -> State:
    terms = state[0]
    if terms.is_floating_point():
        return [terms.sum(dim)]
    # ONNX Runtime's ReduceSum adds integers up in float64.
    return [terms.cumsum(dim).select(dim, -1).contiguous()]


_sums = traversal(_added)


def totals(cells: Tensor, w: Windows) -> Tensor:
    """The sum of each window's `padded` cells."""
    if _torch_averages_padded(cells, w):
        return aten.average(cells, w, True, False) * kernel_cells(w)
    return _sums([cells], [number(0, cells)], w)[0]


def counts(like: Tensor, w: Windows, mask: Tensor | None, counts_padding: bool) -> Tensor:
    """How many cells each window has, or 1 if it has none, in the dtype of `like`."""
    count = totals(presence(like, w, mask, counts_padding), w)
    return torch.where(count > 0, count, number(1, count))


def _terms(x: Tensor, w: Windows, mask: Tensor | None) -> Tensor:
    zero = number(0, x)
    return padded(x if mask is None else torch.where(mask, x, zero), w, zero, w.value)


def total(x: Tensor, w: Windows, mask: Tensor | None, divisor: int) -> Tensor:
    """Each window's sum over a fixed `divisor`."""
    u, is_sum = widened(x), is_fixed(divisor) and divisor == 1
    if is_sum and mask is None and w.kind == "floor" and _torch_averages(u, w, True):
        return narrowed(aten.average(u, w, False, True) * kernel_cells(w), x)
    terms, most = _terms(u, w, mask), abs(divisor) if is_fixed(divisor) else 1 << 31
    y = totals(terms, w) if is_sum else _quotients(terms, w, counted(divisor, x), most)
    return narrowed(y, x) if x.is_floating_point() else y


def _quotients(terms: Tensor, w: Windows, divisors: Tensor, most: int) -> Tensor:
    """The sums over their `divisors`, of at most `most`, by the methods of `_ops/overflow.py`."""
    if not terms.is_floating_point():
        high, low = halves(terms)
        return quotient(totals(high, w), totals(low, w), divisors, most)
    cells = kernel_cells(w)
    cells = int(room_for(cells)) if is_fixed(cells) else cells
    scale, divisors = counted(cells, terms).to(terms.dtype), narrowed(divisors, terms)
    plain, scaled = totals(terms, w) / divisors, totals(terms / scale, w) / (divisors / scale)
    return torch.where(plain.abs() < math.inf, plain, scaled)


def average(x: Tensor, w: Windows, mask: Tensor | None, counts_padding: bool) -> Tensor:
    """Each window's mean."""
    u, rank = widened(x), len(w.axes)
    if mask is None:
        if _torch_averages(u, w, counts_padding):
            return narrowed(aten.average(u, w, False, counts_padding), x)
        if w.kind == "global" and (u.is_floating_point() or u.is_quantized):
            return narrowed(u.mean(list(range(x.dim() - rank, x.dim())), keepdim=True), x)
        if aten.has_kernel(u, torch.float64) and aten.takes_adaptive(w):
            return narrowed(aten.adaptive_average(u, w), x)
    # Each cell that a divisor counts has been made, so there are fewer than 2**31.
    divisors = counts(u, w, mask, counts_padding)
    return narrowed(_quotients(_terms(u, w, mask), w, divisors, 1 << 31), x)
