"""Lp norms, and the weighted sums that make up their derivatives of every order."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from poolgpu._backends.interface import Backend
from poolgpu._ops.primitive import Operands, Primitive, blank, register
from poolgpu._ops.sums import Total
from poolgpu._reducers import Norm, Power, Weights
from poolgpu._window import Window

Side = Literal["of_input", "of_output"]

_SIGN_OF_SLOPE: dict[str, Any] = {"plain": "plain", "even": "odd", "odd": "even"}


def _sum(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def _times(a: Tensor | None, b: Tensor) -> Tensor:
    return b if a is None else a * b


def _per_cell(exponent: Tensor, window: Window, like: Tensor) -> Tensor:
    """Shapes one value per plane to broadcast over the cells of `like`."""
    return exponent.to(like.device, like.dtype)[(..., *[None] * len(window.axes))]


def _per_plane(cells: Tensor, window: Window, exponent: Tensor) -> Tensor:
    """The transpose of `_per_cell`."""
    planes = cells.sum(list(range(-len(window.axes), 0)))
    return planes.sum_to_size(exponent.shape).to(exponent.device, exponent.dtype)


@dataclasses.dataclass
class Lp(Primitive):
    """Its derivatives read its result, which should be float32 for a half type."""

    window: Window
    norm: Norm
    dtype: torch.dtype

    def run(self, backend: Backend, *operands: Any) -> Any:
        x, mask, exponent = operands
        return backend.norm(x, self.window, self.norm, mask, exponent, self.dtype)

    def blank(self, *operands: Any) -> Any:
        return blank(operands[0], self.window, self.window.outs, self.dtype)

    def saves(self, operands: Operands, result: Any) -> Operands:
        x, mask, exponent = operands
        return x, result, mask, exponent

    def backward(self, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        x, _, _, exponent = saved
        of_x = self._by_input(True, x.dtype)(grad, *saved) if needs[0] else None
        if exponent is None or not needs[2]:
            return (of_x,)
        return of_x, None, _per_plane(grad * self._by_exponent(saved), self.window, exponent)

    def jvp(self, saved: Operands, tangents: Operands) -> Any:
        of_x, _, of_exponent = tangents
        terms = []
        if of_x is not None:
            terms.append(self._by_input(False, self.dtype)(of_x, *saved))
        if of_exponent is not None:
            terms.append(self._by_exponent(saved) * _per_cell(of_exponent, self.window, saved[1]))
        return _sum(terms)

    def broadcast_ranks(self, ranks: Sequence[int]) -> dict[int, int]:
        return {1: ranks[0], 2: ranks[0] - len(self.window.axes)}

    def _weighted(self, of_input: Power, transposed: bool, dtype: torch.dtype) -> "Weighted":
        of_output = Power(-1, 1, gated=True)
        weights = Weights(self.norm.p, of_input, of_output, self.norm.divisor)
        return Weighted(self.backend, self.window, weights, transposed, dtype)

    def _by_input(self, transposed: bool, dtype: torch.dtype) -> "Weighted":
        """`dy/dx = y ** (1 - p) * x ** (p - 1) / divisor`"""
        floor = self.norm.floor
        sign: Any = "odd" if self.norm.absolute else "plain"
        return self._weighted(Power(1, -1, sign, 0, floor, floor is not None), transposed, dtype)

    def _by_exponent(self, saved: Operands) -> Tensor:
        """`dy/dp = (y ** (1 - p) * sum(x ** p * log(x)) / divisor - y * log(y)) / p`"""
        _, y, _, exponent = saved
        p = _per_cell(exponent, self.window, y)
        power = Power(1, 0, "even" if self.norm.absolute else "plain", 1, self.norm.floor)
        logs = self._weighted(power, False, self.dtype)(None, *saved)
        nonzero = torch.where(y == 0, 1, y)
        if self.window.padding_mode == "constant" and self.window.padding_value != 0:
            logs = logs + y * self._padding_logs(saved, nonzero, p)
        return (logs - y * nonzero.abs().log()) / p

    def _padding_logs(self, saved: Operands, y: Tensor, p: Tensor) -> Tensor:
        """`sum((c / y) ** p * log(c)) / divisor` over constant padding, which `Weighted` skips."""
        x, _, mask, _ = saved
        value = abs(self.window.padding_value) if self.norm.absolute else self.window.padding_value
        padded_with_ones = self.window._replace(padding_value=1)
        share = Total(self.backend, padded_with_ones, self.norm.divisor)(y.new_zeros(x.shape), mask)
        return share * torch.where(share == 0, 1, value / y) ** p * math.log(abs(value))


@dataclasses.dataclass
class Weighted(Primitive):
    """Linear in its first operand. Its derivatives in the others are sums of its own kind."""

    window: Window
    weights: Weights
    transposed: bool
    dtype: torch.dtype

    def run(self, backend: Backend, *operands: Any) -> Any:
        a, x, y, mask, exponent = operands
        return backend.weighted(
            a, x, y, self.window, self.weights, mask, exponent, self.transposed, self.dtype
        )

    def blank(self, *operands: Any) -> Any:
        sizes = self.window.sizes if self.transposed else self.window.outs
        return blank(operands[1], self.window, sizes, self.dtype)

    def saves(self, operands: Operands, result: Any) -> Operands:
        return operands

    def backward(self, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        a, *point = saved
        x, y, _, exponent = point
        # The result times `grad` is a form in one input-shaped and one output-shaped tensor.
        cells, windows = (grad, a) if self.transposed else (a, grad)
        grads: list[Tensor | None] = [None] * 5
        if needs[0]:
            transpose = dataclasses.replace(self, transposed=not self.transposed, dtype=a.dtype)
            grads[0] = transpose(grad, *point)
        if needs[1]:
            grads[1] = _times(cells, self._slope("of_input", True, windows, point)).to(x.dtype)
        if needs[2]:
            grads[2] = _times(windows, self._slope("of_output", False, cells, point)).to(y.dtype)
        if exponent is not None and needs[4]:
            slopes = _times(windows, self._by_exponent(False, cells, point))
            grads[4] = _per_plane(slopes, self.window, exponent)
        return grads

    def jvp(self, saved: Operands, tangents: Operands) -> Any:
        a, *point = saved
        of_a, of_x, of_y, _, of_exponent = tangents
        terms = [] if of_a is None else [self(of_a, *point)]
        sides: dict[Side, Tensor | None] = {"of_input": of_x, "of_output": of_y}
        for side, tangent in sides.items():
            if tangent is None:
                continue
            if (side == "of_input") == self.transposed:  # it has the result's shape
                terms.append(self._slope(side, self.transposed, a, point) * tangent)
            else:
                terms.append(self._slope(side, self.transposed, _times(a, tangent), point))
        if of_exponent is not None:
            slopes = self._by_exponent(self.transposed, a, point)
            terms.append(slopes * _per_cell(of_exponent, self.window, slopes))
        return _sum(terms).to(self.dtype)

    def broadcast_ranks(self, ranks: Sequence[int]) -> dict[int, int]:
        return {3: ranks[1], 4: ranks[1] - len(self.window.axes)}

    def _with(
        self, side: Side, power: Power, transposed: bool, a: Tensor | None, point: Operands
    ) -> Tensor:
        """Applies these weights with `power` on one side, in the dtype of the norm."""
        if side == "of_input":
            weights = self.weights._replace(of_input=power)
        else:
            weights = self.weights._replace(of_output=power)
        return Weighted(self.backend, self.window, weights, transposed, point[1].dtype)(a, *point)

    def _slope(self, side: Side, transposed: bool, a: Tensor | None, point: Operands) -> Tensor:
        """Applies these weights with one side's map replaced by its derivative."""
        power: Power = getattr(self.weights, side)
        _, y, _, exponent = point
        p = self.weights.p if exponent is None else _per_cell(exponent, self.window, y)
        lower = power._replace(
            shift=power.shift - 1,
            sign=_SIGN_OF_SLOPE[power.sign],
            gated=power.gated or power.floor is not None,
        )
        factor = power.slope * p + power.shift
        slope = self._with(side, lower, transposed, a, point)
        # The slope of `u ** 0` is 0 even where `1 / u` overflows.
        slope = torch.zeros_like(slope) if exponent is None and factor == 0 else slope * factor
        if not power.logs:
            return slope
        fewer_logs = lower._replace(logs=power.logs - 1)
        return slope + power.logs * self._with(side, fewer_logs, transposed, a, point)

    def _by_exponent(self, transposed: bool, a: Tensor | None, point: Operands) -> Tensor:
        """Applies the derivative of these weights in `p`."""
        sides: dict[Side, Power] = {
            "of_input": self.weights.of_input,
            "of_output": self.weights.of_output,
        }
        return _sum(
            power.slope
            * self._with(side, power._replace(logs=power.logs + 1), transposed, a, point)
            for side, power in sides.items()
        )


register(Lp, "Tensor x, Tensor? mask, Tensor? exponent")
register(Weighted, "Tensor? a, Tensor x, Tensor y, Tensor? mask, Tensor? exponent")
