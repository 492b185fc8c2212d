"""Statistics that are smooth in every cell: variance, logsumexp and soft pooling.

Each has a fused forward, and a fused first derivative in either mode: `Gradient` and `Tangent`.
Those measure a cell from another cell of its window, so they lose no digits far from 0. Higher
derivatives are products of the fused ops. They never use a cell itself as a factor, nor a result
that grows with the cells' distance from 0, since the differences of such terms would cancel.
"""

import math
from collections.abc import Sequence
from dataclasses import field, replace

import torch
from torch import Tensor

from poolgpu._ops.op import Op, OpCall, Operands, Run
from poolgpu._ops.reducer import Reducer, nan_or_zero
from poolgpu._ops.tensors import new_result, rounded, working_dtype

VAR, STD = (Reducer(name, empty=nan_or_zero, state_values=4) for name in ("var", "std"))
LOGSUMEXP = Reducer("logsumexp", empty=lambda dtype: -math.inf, state_values=2)
SOFT = Reducer("soft", state_values=4)


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [x.to(working_dtype(x.dtype)) for x in tensors]


class Smooth(Op):
    """A subclass gives its second derivative in two forms, on tensors that are float32 or wider.

    In both, `s` and `t` are input-shaped, and `g` is output-shaped.
    """

    def second_tangent(
        self, run: Run, x: Tensor, mask: Tensor | None, s: Tensor, t: Tensor
    ) -> Tensor:
        """The derivative along `t` of the tangent that `s` gives."""
        raise NotImplementedError

    def curvature(self, run: Run, x: Tensor, mask: Tensor | None, g: Tensor, t: Tensor) -> Tensor:
        """The derivative along `t` of the gradient that `g` gives."""
        raise NotImplementedError

    def tangent(self, run: Run, x: Tensor, mask: Tensor | None, t: Tensor) -> Tensor:
        return run(Tangent(self.window, self), t, x, mask)

    def gradient(self, run: Run, x: Tensor, mask: Tensor | None, g: Tensor) -> Tensor:
        return run(Gradient(self.window, self), g, x, mask)

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        """Derivatives widen a half type, and must still pad with the value that it would hold."""
        value, dtype = self.window.padding_value, operands[0].dtype
        if not (value and is_differentiated and dtype.itemsize == 2):
            return self, operands
        window = self.window._replace(padding_value=float(rounded(value, dtype)))
        return replace(self, window=window), operands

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


class Tangent(Op):
    """The derivative `of` a statistic along `a`: the transpose of `Gradient`.

    The operands are float32 or wider. Under constant padding, `a` is padded with 0.
    """

    of: Smooth

    operands = ("a", "x", "mask")

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return operands

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        a, x, mask = saved
        of_a = self.of.gradient(run, x, mask, grad) if needs[0] else None
        if not needs[1]:
            return (of_a,)
        return of_a, _as_gradient(self.of.curvature(run, x, mask, grad, a), self, x.dtype)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        (a, x, mask), (of_a, of_x, _) = saved, tangents
        terms = [] if of_a is None else [run(self, of_a, x, mask)]
        if of_x is not None:
            terms.append(self.of.second_tangent(run, x, mask, a, of_x))
        return sum(terms[1:], terms[0])


def _times(gradient: Tensor, factor: Tensor) -> Tensor:
    """Their product, in which a gradient of 0 passes on no infinity or NaN."""
    return gradient * torch.where((gradient != 0) | factor.isfinite(), factor, 0)


class Variance(Smooth):
    """The squared deviations over `n - correction`, or for `STD` the root of that.

    A variance is quadratic. So the derivative along `t` of its slope is its slope at `t`.
    """

    reducer: Reducer = field()  # Without `field`, it would inherit `Op.reducer` as a default.
    correction: float = 1

    def bound(self, magnitude: float) -> float:
        least_divisor = -self.correction % 1 or 1
        return 1 + self.window.cells * magnitude * magnitude / least_divisor

    def second_tangent(
        self, run: Run, x: Tensor, mask: Tensor | None, s: Tensor, t: Tensor
    ) -> Tensor:
        of_variance = self._of_tangents().tangent(run, t, mask, s)
        if self.reducer is VAR:
            return of_variance
        stretches = self.tangent(run, x, mask, s) * self.tangent(run, x, mask, t)
        return (of_variance / 2 - stretches) * _inverse(run(self, x, mask))

    def curvature(self, run: Run, x: Tensor, mask: Tensor | None, g: Tensor, t: Tensor) -> Tensor:
        if self.reducer is VAR:
            return self._of_tangents().gradient(run, t, mask, g)
        g = g * _inverse(run(self, x, mask))
        stretched = _times(g, self.tangent(run, x, mask, t))
        of_variance = self._of_tangents().gradient(run, t, mask, g / 2)
        return of_variance - self.gradient(run, x, mask, stretched)

    def aten_names(self) -> tuple[str, ...]:
        return ()

    def _of_tangents(self) -> "Variance":
        """The variance of a tangent, whose constant padding is 0."""
        return replace(self, window=self.window._replace(padding_value=0), reducer=VAR)


def _inverse(y: Tensor) -> Tensor:
    """`1 / y`, or 0 where `y` is not positive. The derivatives are 0 there too."""
    return (y > 0) / torch.where(y > 0, y, 1)


class _Exponential(Smooth):
    """A statistic whose second derivative comes from `_pairs` of first ones.

    The derivative of its slope along `t` is the sum, over the pairs of statistics `(f, h)`, of
    `(slope of f) * (t - (tangent of h))`.
    """

    def bound(self, magnitude: float) -> float:
        return magnitude + math.log(self.window.cells)

    def _pairs(self) -> list[tuple[Smooth, Smooth]]:
        raise NotImplementedError

    def second_tangent(
        self, run: Run, x: Tensor, mask: Tensor | None, s: Tensor, t: Tensor
    ) -> Tensor:
        terms = [
            f.tangent(run, x, mask, s * t) - f.tangent(run, x, mask, s) * h.tangent(run, x, mask, t)
            for f, h in self._pairs()
        ]
        return sum(terms[1:], terms[0])

    def curvature(self, run: Run, x: Tensor, mask: Tensor | None, g: Tensor, t: Tensor) -> Tensor:
        terms = [
            _times(f.gradient(run, x, mask, g), t)
            - f.gradient(run, x, mask, _times(g, h.tangent(run, x, mask, t)))
            for f, h in self._pairs()
        ]
        return sum(terms[1:], terms[0])


class LogSumExp(_Exponential):
    """Its slope is each window's softmax."""

    reducer = LOGSUMEXP

    def _pairs(self) -> list[tuple[Smooth, Smooth]]:
        return [(self, self)]


class Soft(_Exponential):
    """The mean `y` under the softmax `p`. Its slope is `p * (1 + x - y)`."""

    reducer = SOFT

    def _pairs(self) -> list[tuple[Smooth, Smooth]]:
        logsumexp = LogSumExp(self.window)
        return [(self, logsumexp), (logsumexp, self)]
