"""Statistics that are smooth in every cell: variance, logsumexp and soft pooling.

Each has a fused forward, and a fused first derivative that is as precise. Forward mode and the
higher derivatives are made of those, of window sums and of elementwise ops.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from poolgpu._core.op import Op, Operands, Run
from poolgpu._core.reducer import Reducer, nan_or_zero
from poolgpu._core.sums import Sum, linear_sum
from poolgpu._core.tensors import new_result, working_dtype

VAR, STD = (
    Reducer(name, empty=nan_or_zero, shader="variance", state_values=4) for name in ("var", "std")
)
LOGSUMEXP = Reducer("logsumexp", empty=lambda dtype: -math.inf, shader="softmax", state_values=2)
SOFT = Reducer("soft", shader="softmax", state_values=4)
SOFTMAX_SUM = Reducer("softmax sum", shader="softmax", state_values=4)
VARIANCE_GRADIENT = Reducer("variance gradient", shader="variance_gradient", state_values=4)


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [x.to(working_dtype(x.dtype)) for x in tensors]


@dataclass(frozen=True)
class Smooth(Op):
    """A subclass gives two derivatives, of tensors that are float32 or wider."""

    def tangent(self, run: Run, x: Tensor, mask: Tensor | None, t: Tensor) -> Tensor:
        """The derivative of each window's result along the input-shaped `t`."""
        raise NotImplementedError

    def curvature(self, run: Run, x: Tensor, mask: Tensor | None, g: Tensor, t: Tensor) -> Tensor:
        """The derivative along `t` of the gradient that the output-shaped `g` gives."""
        raise NotImplementedError

    def gradient(self, run: Run, x: Tensor, mask: Tensor | None, g: Tensor) -> Tensor:
        return run(Gradient(self.window, self), g, x, mask)

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return operands

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (self.gradient(run, saved[0], saved[1], grad),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        (x, t), mask = _widened(saved[0], tangents[0]), saved[1]
        return self.tangent(run, x, mask, t).to(saved[0].dtype)

    def aten_names(self) -> tuple[str, ...]:
        return ("logsumexp",)


def _as_gradient(cells: Tensor, op: Op, dtype: torch.dtype) -> Tensor:
    """Elementwise ops may have given `cells` the strides of a mask."""
    return new_result(cells, op.window, op.window.sizes, dtype).copy_(cells)


@dataclass(frozen=True)
class Gradient(Op):
    """The gradient `of` a statistic. It finds each window's state again, so none need be saved.

    A window whose `grad` is 0 passes nothing on, even if it holds a NaN.
    """

    of: Smooth

    operands = ("grad", "x", "mask")
    transposed = True

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return operands

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        (g, x, t), mask = _widened(*saved[:2], grad), saved[2]
        of_g = self.of.tangent(run, x, mask, t).to(grad.dtype) if needs[0] else None
        if not needs[1]:
            return (of_g,)
        return of_g, _as_gradient(self.of.curvature(run, x, mask, g, t), self, grad.dtype)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        (g, x), mask, (of_g, of_x, _) = _widened(*saved[:2]), saved[2], tangents
        terms = [] if of_g is None else [self.of.gradient(run, x, mask, of_g.to(g.dtype))]
        if of_x is not None:
            terms.append(self.of.curvature(run, x, mask, g, of_x.to(x.dtype)))
        return _as_gradient(sum(terms[1:], terms[0]), self, saved[1].dtype)


def _finite(x: Tensor) -> Tensor:
    """`x` as a factor: an infinity or a NaN that has no weight must not spoil the product."""
    return torch.where(x.isfinite(), x, 0)


@dataclass(frozen=True)
class Variance(Smooth):
    """The squared deviations over `n - correction`, or for `STD` the root of that."""

    reducer: Reducer = field()  # Without `field`, it would inherit `Op.reducer` as a default.
    correction: float = 1

    def tangent(self, run: Run, x: Tensor, mask: Tensor | None, t: Tensor) -> Tensor:
        total, mean = linear_sum(self.window), run(Sum(self.window, "real"), x, mask)
        products = run(total, _finite(x) * t, mask) - mean * run(total, t, mask)
        return products * self._factor(run, x, mask)

    def curvature(self, run: Run, x: Tensor, mask: Tensor | None, g: Tensor, t: Tensor) -> Tensor:
        spread, weight = linear_sum(self.window, transposed=True), g * self._factor(run, x, mask)
        mean = run(linear_sum(self.window, "real"), t, mask)
        cells = t * run(spread, weight, mask) - run(spread, weight * mean, mask)
        if self.reducer is VAR:
            return cells
        stretch = _finite(self.tangent(run, x, mask, t)) * _inverse(run(self, x, mask))
        return cells - self.gradient(run, x, mask, g * stretch)

    def aten_names(self) -> tuple[str, ...]:
        return ()

    def _factor(self, run: Run, x: Tensor, mask: Tensor | None) -> Tensor:
        """What multiplies a cell's deviation from the mean, in the slope of each window."""
        counting = Sum(self.window._replace(padding_value=1))
        factor = _inverse(run(counting, torch.ones_like(x), mask) - self.correction)
        return 2 * factor if self.reducer is VAR else factor * _inverse(run(self, x, mask))


def _inverse(y: Tensor) -> Tensor:
    """`1 / y`, or 0 where `y` is not positive. The derivatives are 0 there too."""
    return (y > 0) / torch.where(y > 0, y, 1)


@dataclass(frozen=True)
class LogSumExp(Smooth):
    """Its slope is each window's softmax."""

    reducer = LOGSUMEXP

    def tangent(self, run: Run, x: Tensor, mask: Tensor | None, t: Tensor) -> Tensor:
        return run(SoftmaxSum(self.window), t, x, mask)

    def curvature(self, run: Run, x: Tensor, mask: Tensor | None, g: Tensor, t: Tensor) -> Tensor:
        shifted = g * self.tangent(run, x, mask, t)
        return t * self.gradient(run, x, mask, g) - self.gradient(run, x, mask, shifted)


@dataclass(frozen=True)
class SoftmaxSum(Op):
    """The sum of `a`, weighted by the softmax of `x` in each window. Padding adds nothing to it."""

    operands = ("a", "x", "mask")
    reducer = SOFTMAX_SUM

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return operands

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        (a, x, mask), logsumexp = saved, LogSumExp(self.window)
        of_a = logsumexp.gradient(run, x, mask, grad) if needs[0] else None
        return of_a, logsumexp.curvature(run, x, mask, grad, a) if needs[1] else None

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        (a, x, mask), (of_a, of_x, _) = saved, tangents
        terms = [] if of_a is None else [run(self, of_a, x, mask)]
        if of_x is not None:
            means = run(self, a, x, mask) * run(self, of_x, x, mask)
            terms.append(run(self, a * of_x, x, mask) - means)
        return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class Soft(Smooth):
    """The mean under the softmax `p`. Its slope is `p * (1 + x - y)`."""

    reducer = SOFT

    def tangent(self, run: Run, x: Tensor, mask: Tensor | None, t: Tensor) -> Tensor:
        weighted, y = SoftmaxSum(self.window), _finite(run(self, x, mask))
        return run(weighted, (1 + _finite(x)) * t, x, mask) - y * run(weighted, t, x, mask)

    def curvature(self, run: Run, x: Tensor, mask: Tensor | None, g: Tensor, t: Tensor) -> Tensor:
        logsumexp = LogSumExp(self.window)
        of_weights = t * self.gradient(run, x, mask, g)
        of_weights = of_weights - self.gradient(
            run, x, mask, g * logsumexp.tangent(run, x, mask, t)
        )
        of_cells = t * logsumexp.gradient(run, x, mask, g)
        of_means = logsumexp.gradient(run, x, mask, g * self.tangent(run, x, mask, t))
        return of_weights + of_cells - of_means
