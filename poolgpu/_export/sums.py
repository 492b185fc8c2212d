"""Sums and averages."""

import math

import torch
from torch import Tensor

from poolgpu._export.traversal import State, traversal
from poolgpu._export.windows import (
    Windows,
    batched,
    counted,
    geometry,
    has_fixed_steps,
    is_torchs,
    is_torchs_adaptive,
    kernel_cells,
    number,
    padded,
    presence,
    unbatched,
)
from poolgpu._ops import aten
from poolgpu._ops.overflow import halves, quotient
from poolgpu._platform.recorders import is_fixed, is_for_onnx


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype in which it is summed."""
    if x.is_floating_point():
        return x.float() if x.element_size() < 4 else x
    return x if x.is_quantized or x.dtype == torch.int64 else x.long()


def narrowed(y: Tensor, x: Tensor) -> Tensor:
    return y if y.dtype == x.dtype else y.to(x.dtype)


def _has_kernel(x: Tensor) -> bool:
    """Whether torch's average can take `x`. ONNX Runtime has none in float64."""
    is_refused = is_for_onnx() and x.dtype == torch.float64
    return x.is_quantized or (x.is_floating_point() and not is_refused)


def _averages(x: Tensor, w: Windows) -> bool:
    if not (_has_kernel(x) and has_fixed_steps(w)):
        return False
    dilations = [a.dilation for a in w.axes]
    return max(dilations) == 1


def _torch_has_average(x: Tensor, w: Windows, counts_padding: bool) -> bool:
    fits = _averages(x, w) and is_torchs(w)
    for a in w.axes:
        # Runtimes differ on whether an overhang counts as padding.
        fits = fits and not (w.kind == "ceil" and counts_padding and a.begin > 0)
        if fits and len(w.axes) == 3 and (w.kind == "ceil" or a.begin > 0):
            fits = is_fixed(a.size) and a.size >= a.kernel  # In 3d, torch refuses a shorter axis.
    return fits


def _torchs_average(x: Tensor, w: Windows, with_padding: bool, counts_padding: bool) -> Tensor:
    rank, ceil = len(w.axes), with_padding and w.kind == "ceil"
    sizes = geometry(w, with_padding)
    y = aten.average(batched(x, rank), rank, sizes, ceil, counts_padding and not ceil)
    return unbatched(y, x, rank)


def _added(state: State, dim: int) -> State:
    terms = state[0]
    if terms.is_floating_point():
        return [terms.sum(dim)]
    # ONNX Runtime's ReduceSum adds integers up in float64.
    return [terms.cumsum(dim).select(dim, -1).contiguous()]


_sums = traversal(_added)


def totals(cells: Tensor, w: Windows) -> Tensor:
    """The sum of each window's `padded` cells."""
    if _averages(cells, w):
        return _torchs_average(cells, w, False, False) * kernel_cells(w)
    return _sums([cells], [number(0, cells)], w)[0]


def counts(like: Tensor, w: Windows, mask: Tensor | None, counts_padding: bool) -> Tensor:
    """How many cells each window has, or 1 if it has none, in the dtype of `like`."""
    count = totals(presence(like, w, mask, counts_padding), w)
    return torch.where(count > 0, count, number(1, count))


def _terms(x: Tensor, w: Windows, mask: Tensor | None) -> Tensor:
    zero = number(0, x)
    return padded(x if mask is None else torch.where(mask, x, zero), w, zero, w.value)


def _integer_quotients(terms: Tensor, w: Windows, divisors: Tensor, most: int) -> Tensor:
    """The sums over their `divisors`, which are no further from 0 than `most`."""
    high, low = halves(terms)
    return quotient(totals(high, w), totals(low, w), divisors, most)


def total(x: Tensor, w: Windows, mask: Tensor | None, divisor: int) -> Tensor:
    """Each window's sum over a fixed `divisor`."""
    u = widened(x)
    if not x.is_floating_point():
        terms, most = _terms(u, w, mask), abs(divisor) if is_fixed(divisor) else 1 << 31
        if is_fixed(divisor) and divisor == 1:
            return totals(terms, w)
        return _integer_quotients(terms, w, counted(divisor, x), most)
    if is_fixed(divisor) and divisor == 1:
        if mask is None and w.kind == "floor" and _torch_has_average(u, w, True):
            return narrowed(_torchs_average(u, w, True, True) * kernel_cells(w), x)
        return narrowed(totals(_terms(u, w, mask), w), x)
    return narrowed(_quotients(_terms(u, w, mask), w, counted(divisor, x).to(u.dtype)), x)


def _quotients(terms: Tensor, w: Windows, divisors: Tensor) -> Tensor:
    """The sums over their `divisors`. One that overflows is taken from scaled-down terms."""
    cells = kernel_cells(w)
    if is_fixed(cells):
        power = 1
        while power < cells:
            power *= 2
        cells = power  # A power of 2 rounds nothing.
    scale = counted(cells, terms).to(terms.dtype)
    plain, scaled = totals(terms, w) / divisors, totals(terms / scale, w) / (divisors / scale)
    return torch.where(plain.abs() < math.inf, plain, scaled)


def average(x: Tensor, w: Windows, mask: Tensor | None, counts_padding: bool) -> Tensor:
    """Each window's mean."""
    u, rank = widened(x), len(w.axes)
    if mask is None:
        if _torch_has_average(u, w, counts_padding):
            return narrowed(_torchs_average(u, w, True, counts_padding), x)
        if w.kind == "global" and (u.is_floating_point() or u.is_quantized):
            return narrowed(u.mean(list(range(x.dim() - rank, x.dim())), keepdim=True), x)
        if _has_kernel(u) and is_torchs_adaptive(w):
            y = aten.adaptive_average(batched(u, rank), [a.out for a in w.axes])
            return narrowed(unbatched(y, x, rank), x)
    terms, divisors = _terms(u, w, mask), counts(u, w, mask, counts_padding)
    if not x.is_floating_point():
        # Each cell that a divisor counts has been made, so there are fewer than 2**31.
        return _integer_quotients(terms, w, divisors, 1 << 31)
    return narrowed(_quotients(terms, w, divisors), x)
