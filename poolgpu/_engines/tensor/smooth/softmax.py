"""The methods for logsumexp and soft pooling."""

import functools
import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.smooth.method import Counts, Forward, Method, Windows
from poolgpu._engines.tensor.traversal.folds import SUMS, Fold, State, written
from poolgpu._ops.smooth import SOFT, Smooth


def methods(op: Smooth, dtype: torch.dtype, is_for_slopes: bool) -> list[Method]:
    is_soft = op.reducer is SOFT
    quick, careful = _unshifted_method(is_soft), _shifted_method(is_soft, dtype)
    # float32 has no room for a derivative over such a sum.
    return [quick._replace(dtype=torch.float32), quick, careful][is_for_slopes:]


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


@functools.cache
def _unshifted_method(is_soft: bool) -> Method:
    def with_tangents(u: Tensor, a: Tensor) -> State:
        state = _unshifted(u, is_soft)
        return *state, *[torch.mul(x, a, out=scratch.out(x)) for x in state]

    sums, cells = SUMS[1 + is_soft], partial(_unshifted, is_soft=is_soft)
    forward = Forward(with_tangents, SUMS[2 + 2 * is_soft], _unshifted_tangent)
    return Method(torch.float64, cells, sums, _of_unshifted, sums, _unshifted_gradient, forward)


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


def _unshifted_tangent(seeds: State, state: State) -> Tensor:
    if len(seeds) == 1:
        return seeds[0] * state[1]
    return (state[2] + state[3]).mul_(seeds[0]).sub_(seeds[1] * state[2])


# Sums shifted by their largest cell. A state is that cell's *key*, the sum of `exp(x - largest)`,
# and for soft pooling the *moment*, in which each term is also multiplied by `x - largest`. A key
# is a quarter of its cell, so that no difference overflows. That leaves finite keys for the values
# below, given as shares of the largest float. For a tangent, the sum and the moment come a second
# time, with each term times its cell's tangent.

_INFINITE, _NAN, _NO_CELL = 0.3, 0.35, -0.35


@functools.cache
def _shifted_method(is_soft: bool, dtype: torch.dtype) -> Method:
    def sums(weights: Tensor) -> State:
        return (weights, torch.zeros_like(weights)) if is_soft else (weights,)

    def of_cells(u: Tensor) -> State:
        return _keys(u), *sums(torch.ones_like(u))

    def fold(count: int) -> Fold:
        identity = _NO_CELL * torch.finfo(dtype).max, *[0] * count * (1 + is_soft)
        return Fold(partial(_merged, has_moments=is_soft), None, identity)

    forward = Forward(lambda u, a: (*of_cells(u), *sums(a)), fold(2), _tangent)
    return Method(dtype, of_cells, fold(1), _of_shifted, fold(1), _gradient, forward)


def _keys(u: Tensor) -> Tensor:
    largest = torch.finfo(u.dtype).max
    return (u / 4).nan_to_num_(_NAN * largest, _INFINITE * largest, -_INFINITE * largest)


def _exponent(gap: Tensor) -> tuple[Tensor, Tensor]:
    """From a difference of keys, which it overwrites: the difference of cells, and `exp` of that.

    A CPU takes thirty times as long over a result that is too small to be normal, so those are 0.
    """
    least = math.log(torch.finfo(gap.dtype).tiny) + 0.1
    exponent = gap.clamp_(least / 4, 0).mul_(4)
    return exponent, torch.threshold_(exponent.exp(), 1.05 * math.exp(least), 0)


def _merged(a: State, b: State, out: State | None, has_moments: bool) -> State:
    key, sides = torch.maximum(a[0], b[0]), []
    for own, *sums in a, b:
        exponent, factor = _exponent(own - key)
        if has_moments:
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums[1::2] = [(exponent * total).add_(moment) for total, moment in pairs]
        sides.append([each * factor for each in sums])
    return written((key, *map(Tensor.add_, *sides)), out)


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


def _tangent(seeds: State, state: State) -> Tensor:
    _, share, *moment = seeds
    return (share * state[4]).add_(moment[0] * state[3]) if moment else share * state[2]
