"""The methods for a variance and its root."""

import math
from functools import partial

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.smooth.method import Counts, Forward, Method, Windows
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.traversal.folds import SUMS, Fold, State, extreme_fold, written
from poolgpu._ops.smooth import STD, Variance

_LEAST_SHARE = 2.0**-29
"""Squared deviations below this share of the squares have lost digits that float32 shows."""
_EXTREMES = extreme_fold(-math.inf, -math.inf)


def methods(op: Variance, dtype: torch.dtype, is_for_tangents: bool) -> list[Method]:
    """By sums of powers or by plain means, by extremes, and by Chan's merge, as told below."""
    merge = Fold(_merged, None, (0, 0, 0, 0))
    slopes = Fold(_merged_slopes, None, (torch.finfo(dtype).max, 0, 0, 0))
    quick = Method(
        torch.float64, _powers, SUMS[2], partial(_of_powers, op), SUMS[2], _linear, _PRODUCTS
    )
    if dtype == torch.float64:
        quick = quick._replace(of_cells=_means, fold=_MEANS, finish=partial(_of_means, op))
    methods = [
        quick,
        Method(dtype, _ends, _EXTREMES, partial(_of_extremes, op), SUMS[0], _linear, _FLAT),
        Method(dtype, _moments, merge, partial(_of_moments, op), slopes, _anchored, _COMOMENTS),
    ]
    # Plain means have no state for a tangent.
    return methods[1:] if is_for_tangents and dtype == torch.float64 else methods


def _freedom(op: Variance, count: Tensor) -> Tensor:
    """`count - correction`, or NaN for too few cells."""
    if strategy_of(count).reads_values and count.amin() > max(op.correction, 0):
        return count - op.correction
    return torch.where(count > max(op.correction, 0), count - op.correction, math.nan)


# Sums of the cells and of their squares. float64 holds the square of a narrower float exactly, and
# has 29 digits to lose in their difference. A window that loses more is left to another method.


def _powers(u: Tensor) -> State:
    return u, torch.mul(u, u, out=scratch.out(u))


def _of_powers(op: Variance, state: State, counts: Counts) -> Windows:
    (total, squares), count = state, counts()
    mean, freedom = torch.div(total, count, out=scratch.out(total)), _freedom(op, count)
    deviations = torch.mul(total, mean, out=scratch.out(total))
    torch.sub(squares, deviations, out=deviations)
    margin = torch.sub(deviations, squares, alpha=_LEAST_SHARE, out=scratch.out(total))
    is_lost = None if margin.amin() >= 0 else margin < 0
    return _of_deviations(op, deviations, mean, freedom, is_lost)


def _of_deviations(
    op: Variance, deviations: Tensor, mean: Tensor, freedom: Tensor, is_lost: Tensor | None
) -> Windows:
    values = deviations.div_(freedom)
    values = values.sqrt_() if op.reducer is STD else values

    def seeds(grad: Tensor) -> tuple[State, Tensor]:
        slope = grad / (values * freedom if op.reducer is STD else freedom / 2)
        return (slope, slope * mean), (values != 0) & (freedom > 0)

    return Windows(values, is_lost, seeds)


def _linear(state: State, u: Tensor) -> Tensor:
    """A cell that is not finite has made the offsets NaN, if its windows pass anything on."""
    slope, offset = state
    return torch.nan_to_num(u, 0, 0, 0, out=scratch.out(u)).mul_(slope).sub_(offset)


_PRODUCTS = Forward(
    lambda u, a: (*_powers(u), torch.mul(u, a, out=scratch.out(u)), a),
    SUMS[4],
    lambda seeds, state: (seeds[0] * state[2]).sub_(seeds[1] * state[3]),
)


# float64 has no wider float, so it takes Chan's merge with no care for range. A state is the count,
# the mean and the sum of squared deviations. No cell counts as a trace of one, to spare a test.

_TRACE = 2.0**-500
_LEAST_MEAN_SHARE, _LEAST_SQUARES = 2.0**-60, 2.0**-900


def _means(u: Tensor) -> State:
    return scratch.like(u).fill_(1), u, scratch.like(u).zero_()


def _merged_means(a: State, b: State, out: State | None) -> State:
    count, mean, squares = out or [scratch.like(each) for each in a]
    gap = torch.sub(b[1], a[1], out=scratch.out(a[1]))
    total = torch.add(a[0], b[0], out=scratch.out(gap))
    step = torch.div(b[0], total, out=scratch.out(gap)).mul_(gap)
    torch.add(a[2], b[2], out=squares).add_(gap.mul_(step).mul_(a[0]))
    return count.copy_(total), torch.add(a[1], step, out=mean), squares


_MEANS = Fold(_merged_means, None, (_TRACE, 0, 0))


def _of_means(op: Variance, state: State, counts: Counts) -> Windows:
    (count, mean, squares), freedom = state, _freedom(op, counts())
    least = torch.mul(mean, mean, out=scratch.out(mean)).mul_(count).mul_(_LEAST_MEAN_SHARE)
    margin = torch.sub(squares, least.add_(_LEAST_SQUARES), out=least)
    low, high = torch.aminmax(margin)
    is_held = None if low >= 0 and high < math.inf else (margin >= 0) & (margin < math.inf)
    is_lost = None if is_held is None else ~is_held & (freedom > 0)
    return _of_deviations(op, squares.clone(), mean, freedom, is_lost)


# Constant windows, which are common in images, have equal extremes.


def _ends(u: Tensor) -> State:
    return u, -u


def _of_extremes(op: Variance, state: State, counts: Counts) -> Windows:
    width = state[0] + state[1]
    return Windows(width / _freedom(op, counts()), width != 0, lambda grad: ((), None))


_FLAT = Forward(lambda u, a: _ends(u), _EXTREMES, lambda seeds, state: torch.zeros_like(state[0]))


# Chan's pairwise merge. A state is the count, an *anchor* that is one of the cells, the mean's
# offset from that, and the *spread*: the root mean square of the deviations. Differences of anchors
# are exact where cells are close, and nothing is squared unscaled. Cells are quartered, so that no
# difference overflows. For a tangent, the cells' tangents have an anchor and an offset too, and
# last comes the *lean*: the mean product of the two deviations, over the spread.


def _moments(u: Tensor) -> State:
    return torch.ones_like(u), u.nan_to_num(0, 0, 0) / 4, torch.zeros_like(u), u - u


def _merged(a: State, b: State, out: State | None) -> State:
    count, tiny = a[0] + b[0], torch.finfo(a[0].dtype).tiny
    divisor = count.clamp(min=1)
    of_a, of_b = a[0] / divisor, b[0] / divisor
    is_a_empty, balance = (1 - a[0]).clamp_(min=0), (of_a * of_b).sqrt_()

    def mean(at: int) -> State:
        """The anchor and the offset of both, and the weighted step from one mean to the other."""
        anchor = (is_a_empty * b[at]).add_(a[at])
        step = (b[at] - anchor).add_(b[at + 1] - a[at + 1])
        return anchor, (step * of_b).add_(a[at + 1]), step.mul_(balance)

    anchor, offset, gap = mean(1)
    scale = torch.maximum(torch.maximum(a[3], b[3]), gap.abs()).clamp_(min=tiny)
    squares = (gap / scale).square_()
    for side, share in (a, of_a), (b, of_b):
        squares += (side[3] / scale).square_().mul_(share)
    state = count, anchor, offset, squares.sqrt_().mul_(scale)
    if len(a) == len(state):
        return written(state, out)
    spread, (*of_tangents, lean) = state[3].clamp(min=tiny), mean(4)
    lean *= gap.div_(spread)
    for side, share in (a, of_a), (b, of_b):
        lean += (side[3] / spread).mul_(share).mul_(side[6])
    return written((*state, *of_tangents, lean), out)


_COMOMENTS = Forward(
    lambda u, a: (*_moments(u), a / 4, torch.zeros_like(a), torch.zeros_like(a)),
    Fold(_merged, None, (0,) * 7),
    lambda seeds, state: (seeds[2] * state[0]).mul_(state[6]).mul_(4),
)


def _of_moments(op: Variance, state: State, counts: Counts) -> Windows:
    count, anchor, offset, spread = state
    freedom = _freedom(op, count)
    growth = (count / freedom).sqrt_()
    deviation = (4 * spread).mul_(growth)

    def seeds(grad: Tensor) -> tuple[State, Tensor]:
        slope = grad / freedom * (1 / growth if op.reducer is STD else 8 * spread)
        state = spread.nan_to_num(1), anchor, slope, -slope * (offset / spread)
        return state, (spread != 0) & (freedom > 0)

    return Windows(deviation if op.reducer is STD else deviation.square(), None, seeds)


# The gradient is `slope * (cell - anchor) / spread + offset`. A sum of such lines takes the anchor
# of the window with the least spread, whose slope is the steepest and would magnify any rounding.


def _merged_slopes(a: State, b: State, out: State | None) -> State:
    spread, anchor = torch.minimum(a[0], b[0]), torch.where(a[0] <= b[0], a[1], b[1])
    slopes = [(spread / each[0]).mul_(each[2]) for each in (a, b)]
    offsets = [(anchor - each[1]).div_(each[0]).mul_(each[2]).add_(each[3]) for each in (a, b)]
    return written((spread, anchor, torch.add(*slopes), torch.add(*offsets)), out)


def _anchored(state: State, u: Tensor) -> Tensor:
    spread, anchor, slope, offset = state
    return (u.nan_to_num(0, 0, 0) / 4 - anchor).div_(spread).mul_(slope).add_(offset)
