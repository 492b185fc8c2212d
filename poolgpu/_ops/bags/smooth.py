"""The variance, logsumexp and soft pooling of segments.

They share their higher derivatives with their sliding twins in `_ops/smooth.py`, to which `places`
stands where a mask would. A *state* is a few numbers that stand for some cells. A segment's state
is `merged` from those of its parts, which may be single cells.

Export records `compute` and leaves its gradient to torch. So each distance is from a detached cell,
on which no result depends, and infinities and NaN are kept out of every product.
"""

import math
from collections.abc import Callable
from dataclasses import field
from typing import Any

import torch
from torch import Tensor

from poolgpu._ops.bags.composite import Composite, Cuts
from poolgpu._ops.op import Operands, Results, Run
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.smooth import (
    LOGSUMEXP,
    SOFT,
    STD,
    Gradient,
    LogSumExp,
    Smooth,
    Soft,
    Tangent,
    Variance,
)
from poolgpu._ops.tensors import working_dtype

State = list[Tensor]
"""The number of cells, which all planes share, the greatest cell, and a statistic's own fields."""

FAR = -1000.0
"""A gap whose exponential is 0. Unlike `-inf`, its product with 0 is 0 too."""


def positive_or_1(x: Tensor) -> Tensor:
    return x.masked_fill(~(x > 0), 1)


class SegmentSmooth(Composite, Smooth):
    reducer: Reducer = field()
    fill: float = field()

    aten_names = Smooth.aten_names

    def of_cells(self, x: Tensor, is_odd: Tensor) -> State:
        """Each cell's state, but for its count. `is_odd` marks those that are not finite."""
        raise NotImplementedError

    def merged(self, cuts: Cuts, parts: State) -> State:
        raise NotImplementedError

    def statistic(self, state: State) -> Tensor:
        raise NotImplementedError

    def seeds(self, state: State, grad: Tensor) -> list[Tensor]:
        """Each segment's few numbers from which its cells' gradients follow."""
        raise NotImplementedError

    def shares(self, x: Tensor, seed: Callable[[int], Tensor], out: Tensor | None) -> Tensor:
        """The cells' gradients. `seed(i)` has their seeds number `i` until it is called again."""
        raise NotImplementedError

    def state(self, cuts: Cuts, x: Tensor) -> State:
        x = x.to(working_dtype(x.dtype))
        ones = x.new_ones(x.shape[-1])
        return self.merged(cuts, [ones, *self.of_cells(x, ~(x.abs() < math.inf))])

    def result(self, state: State) -> Tensor:
        return self.statistic(state).masked_fill(state[0] == 0, self.fill)

    def compute(self, run: Run, *operands: Any) -> list[Tensor]:
        x, places = operands
        return [self.result(self.state(Cuts.of(self, run, places), x))]

    def tangent(self, run: Run, x: Tensor, places: Tensor | None, t: Tensor) -> Tensor:
        return run(SegmentTangent(self.window, self, self.placement, self.order), t, x, places)

    def gradient(self, run: Run, x: Tensor, places: Tensor | None, g: Tensor) -> Tensor:
        return run(SegmentGradient(self.window, self, self.placement, self.order), g, x, places)


class SegmentVariance(Variance, SegmentSmooth):
    """Cells are halved, so that no difference overflows. After the greatest, a state has its
    *width* from the least, the mean's offset from it, and the squared deviations in widths.
    """

    def of_cells(self, x: Tensor, is_odd: Tensor) -> State:
        half, zeros = x.masked_fill(is_odd, 0) / 2, torch.zeros_like(x)
        return [half.detach(), zeros, half - half.detach(), zeros.masked_fill(is_odd, math.nan)]

    def merged(self, cuts: Cuts, parts: State) -> State:
        counts, tops, widths, offsets, squares = parts
        count, top = cuts.total(counts), cuts.peak(tops)
        gaps = tops - cuts.spread(top)
        width = cuts.peak(widths - gaps)
        units = cuts.spread(positive_or_1(width))
        means, ratios = (gaps + offsets) / units, widths / units
        mean = cuts.total(means * counts) / positive_or_1(count)
        deviations = means - cuts.spread(mean)
        squares = cuts.total(squares * ratios * ratios + deviations * deviations * counts)
        return [count, top, width, mean * width, squares]

    def _ratio(self, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """The variance in widths, its divisor, and where it is NaN. There the first is 0."""
        freedom, squares = state[0] - self.correction, state[4]
        is_nan, divisor = (freedom <= 0) | squares.isnan(), positive_or_1(freedom)
        return squares.masked_fill(is_nan, 0) / divisor, divisor, is_nan

    def statistic(self, state: State) -> Tensor:
        (ratio, _, is_nan), unit = self._ratio(state), positive_or_1(state[2])
        if self.reducer is STD:
            y = positive_or_1(ratio).sqrt().masked_fill(ratio == 0, 0) * 2 * unit
        else:
            y = ratio * 4 * unit * unit
        return y.masked_fill(is_nan, math.nan)

    def seeds(self, state: State, grad: Tensor) -> list[Tensor]:
        count, top, width, offset, squares = state
        (ratio, divisor, _), unit = self._ratio(state), positive_or_1(width)
        slope = (ratio.rsqrt() if self.reducer is STD else 4) / divisor * grad
        slope = slope if self.reducer is STD else slope * unit
        slope = slope.masked_fill(squares.isnan(), math.nan)
        is_flat = (squares == 0) | (count <= self.correction) | (grad == 0)
        return [-top, unit, offset / unit, slope.masked_fill(is_flat, 0)]

    def shares(self, x: Tensor, seed: Callable[[int], Tensor], out: Tensor | None) -> Tensor:
        deviations = torch.add(seed(0), x, alpha=0.5, out=out).div_(seed(1)).sub_(seed(2))
        return deviations.nan_to_num_().mul_(seed(3))


class _SegmentExponential(SegmentSmooth):
    """With `gap = x - greatest`, a state has the total of `exp(gap)`, and for soft pooling that of
    `gap * exp(gap)`. Both are 0 unless the greatest cell is finite.
    """

    def of_cells(self, x: Tensor, is_odd: Tensor) -> State:
        gaps = (plain := x.masked_fill(is_odd, 0)) - plain.detach()
        powers = gaps.exp().masked_fill(is_odd, 0)
        return [x.detach(), powers, gaps * powers] if self.reducer is SOFT else [x.detach(), powers]

    def merged(self, cuts: Cuts, parts: State) -> State:
        counts, tops, totals, *moments = parts
        top = cuts.peak(tops)
        gaps = tops - cuts.spread(top)
        gaps = gaps.masked_fill(~(gaps > FAR), FAR)
        factors, sums = gaps.exp(), [totals, *[each + gaps * totals for each in moments]]
        return [cuts.total(counts), top, *[cuts.total(each * factors) for each in sums]]

    def statistic(self, state: State) -> Tensor:
        total = positive_or_1(state[2])
        return state[1] + (state[3] / total if self.reducer is SOFT else total.log())

    def seeds(self, state: State, grad: Tensor) -> list[Tensor]:
        top, total = state[1], positive_or_1(state[2])
        share = (grad / total).masked_fill(top.isnan() & (grad != 0), math.nan)
        return [top, share, *[1 - moment / total for moment in state[3:]]]

    def shares(self, x: Tensor, seed: Callable[[int], Tensor], out: Tensor | None) -> Tensor:
        gaps = torch.sub(x, seed(0), out=out).nan_to_num_(FAR, FAR, FAR)
        if self.reducer is not SOFT:
            return gaps.exp_().mul_(seed(1))
        powers = gaps.exp()
        return gaps.add_(seed(2)).mul_(powers).mul_(seed(1))


class SegmentLogSumExp(LogSumExp, _SegmentExponential):
    pass


class SegmentSoft(Soft, _SegmentExponential):
    def _pairs(self) -> list[tuple[Smooth, Smooth]]:
        logsumexp = SegmentLogSumExp(self.window, self.placement, self.order, LOGSUMEXP, 0)
        return [(self, logsumexp), (logsumexp, self)]


class _Derivative(Composite):
    is_checked = True

    def batched(self, run: Run, operands: Operands) -> Results:
        first, x, places = operands
        return super().batched(lambda op, a, at, u: run(op, a, u, at), (first, places, x))


class SegmentGradient(_Derivative, Gradient):
    operands = ("grad", "x", "places")

    def compute(self, run: Run, *operands: Any) -> list[Tensor]:
        (grad, x, places), of = operands, self.of
        assert isinstance(of, SegmentSmooth)
        cuts = Cuts.of(self, run, places)
        seeds = of.seeds(of.state(cuts, x), grad)
        return [of.shares(x, lambda at: cuts.spread(seeds[at]), None)]


class SegmentTangent(_Derivative, Tangent):
    operands = ("a", "x", "places")

    def compute(self, run: Run, *operands: Any) -> list[Tensor]:
        a, x, places = operands
        cuts = Cuts.of(self, run, places)
        slopes = self.of.gradient(run, x, places, x.new_ones(*x.shape[:-1], *self.sizes))
        if isinstance(self.of, Variance):  # Its slopes add up to 0, so an offset would cancel.
            a = a - cuts.spread(cuts.total(a, is_mean=True))
        return [cuts.total((a * slopes).masked_fill_(slopes == 0, 0))]
