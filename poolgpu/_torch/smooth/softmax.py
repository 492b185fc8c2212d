"""The methods for logsumexp and soft pooling."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._core.smooth import SOFT, Smooth
from poolgpu._torch import scratch
from poolgpu._torch.folds import Fold, State, written
from poolgpu._torch.smooth.method import SUMS, Counts, Method, Windows


def methods(op: Smooth, dtype: torch.dtype, is_for_gradient: bool) -> list[Method]:
    is_soft = op.reducer is SOFT
    sums, shifted = SUMS[1 + is_soft], _fold(dtype, 2 + is_soft, is_tilted=True)
    unshifted = partial(_unshifted, is_soft=is_soft)
    quick = Method(torch.float64, unshifted, sums, _of_unshifted, sums, _unshifted_gradient)
    cells = _with_moment if is_soft else of_cells
    careful = Method(dtype, cells, shifted, _of_shifted, shifted, _gradient)
    # float32 has no room for a gradient over such a sum.
    return [quick._replace(dtype=torch.float32), quick, careful][is_for_gradient:]


# Sums of `exp(x)` as they are, which a float holds unless a window's largest cell is far from 0.


class _Range(NamedTuple):
    lowest: float
    highest: float
    """Cells are clamped to these two."""
    reach: float
    """That changes no logsumexp of up to this size."""
    least: float
    """A smaller logsumexp has lost digits that float32 shows."""


_RANGES = {torch.float32: _Range(-86, 70, 50, 0.5), torch.float64: _Range(-700, 600, 480, 2.0**-26)}


def _clamped(u: Tensor) -> Tensor:
    return torch.clamp(u, *_RANGES[u.dtype][:2], out=scratch.out(u))


def _unshifted(u: Tensor, is_soft: bool) -> State:
    u = _clamped(u)
    if not is_soft:
        return (u.exp_(),)
    weight = torch.exp(u, out=scratch.out(u))
    # A cell that was clamped from below has too great a weight, which would show beside a 0.
    return weight, torch.threshold_(u, _RANGES[u.dtype].lowest, 0).mul_(weight)


def _of_unshifted(state: State, counts: Counts) -> Windows:
    total, is_soft = state[0], len(state) > 1
    values = torch.log(total, out=scratch.out(total))
    size, is_lost = torch.abs(values, out=scratch.out(total)), None
    low, high = torch.aminmax(size)
    *_, reach, least = _RANGES[total.dtype]
    least = 0 if is_soft else least
    if not (low >= least and high <= reach):
        is_lost = ~((size >= least) & (size <= reach)) & (total != 0)  # 0 is an empty window.
    if is_soft:
        torch.div(state[1], total if is_lost is None else total + (total == 0), out=values)

    def seeds(grad: Tensor) -> tuple[State, Tensor | None]:
        share = grad / total
        return (share, share * values)[: len(state)], None if is_lost is None else total != 0

    return Windows(values, is_lost, seeds)


def _unshifted_gradient(state: State, u: Tensor) -> Tensor:
    u = _clamped(u).nan_to_num_()  # The windows of a NaN are left to the other method.
    factor = state[0] if len(state) == 1 else (u + 1).mul_(state[0]).sub_(state[1])
    return u.exp_().mul_(factor)


# Sums shifted by their largest cell. A state is that cell's *key*, the sum of `exp(x - largest)`,
# and for soft pooling the *moment*, in which each term is also multiplied by `x - largest`. A key
# is a quarter of its cell, so that no difference overflows. That leaves finite keys for the values
# below, given as shares of the largest float.

_INFINITE, _NAN, _NO_CELL = 0.3, 0.35, -0.35


def _keys(u: Tensor) -> Tensor:
    largest = torch.finfo(u.dtype).max
    return (u / 4).nan_to_num_(_NAN * largest, _INFINITE * largest, -_INFINITE * largest)


def of_cells(u: Tensor) -> State:
    return _keys(u), torch.ones_like(u)


def _with_moment(u: Tensor) -> State:
    return *of_cells(u), torch.zeros_like(u)


def _exponent(gap: Tensor) -> tuple[Tensor, Tensor]:
    """From a difference of keys, which it overwrites: the difference of cells, and `exp` of that.

    A CPU takes thirty times as long over a result that is too small to be normal, so those are 0.
    """
    least = math.log(torch.finfo(gap.dtype).tiny) + 1
    exponent = gap.clamp_(least / 4, 0).mul_(4)
    return exponent, torch.threshold_(exponent.exp(), 1.5 * math.exp(least), 0)


def _merged(a: State, b: State, out: State | None, is_tilted: bool) -> State:
    key, sides = torch.maximum(a[0], b[0]), []
    for own, total, *others in a, b:
        exponent, factor = _exponent(own - key)
        if others and is_tilted:
            others = [exponent.mul_(total).add_(others[0])]
        sides.append([each * factor for each in (total, *others)])
    return written((key, *map(Tensor.add_, *sides)), out)


def _fold(dtype: torch.dtype, width: int, is_tilted: bool) -> Fold:
    """If it `is_tilted`, a third tensor is a moment, and otherwise a plain weighted sum."""
    identity = _NO_CELL * torch.finfo(dtype).max, 0, 0
    return Fold(partial(_merged, is_tilted=is_tilted), None, identity[:width])


WEIGHTED = {dtype: _fold(dtype, 3, is_tilted=False) for dtype in (torch.float32, torch.float64)}
"""For `of_cells` with a third tensor, which it sums under the same weights."""


def _of_shifted(state: State, counts: Counts) -> Windows:
    (key, total, *moment), largest = state, torch.finfo(state[0].dtype).max
    divisor = total.clamp(min=1)
    excess = moment[0] / divisor if moment else divisor.log()
    # The keys of infinities, and that of no cell, overflow to what they stand for.
    is_nan = key > (_INFINITE + _NAN) / 2 * largest
    values = (4 * key).add_(excess).masked_fill_(is_nan, math.nan)
    if moment:
        values.masked_fill_(total == 0, 0)

    def seeds(grad: Tensor) -> tuple[State, Tensor]:
        # Negated, the key that wins among a cell's windows is the least.
        share = (grad / divisor).masked_fill_(is_nan, math.nan)
        return (-key, share, *[share * (1 - excess) for _ in moment]), key >= -largest / 4

    return Windows(values, None, seeds)


def _gradient(state: State, u: Tensor) -> Tensor:
    key, share, *moment = state
    exponent, weight = _exponent(_keys(u).add_(key))
    return weight.mul_(exponent.mul_(share).add_(moment[0]) if moment else share)
