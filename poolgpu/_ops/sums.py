"""Sums over windows and their transpose."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from poolgpu._backends.interface import Backend
from poolgpu._ops.primitive import Operands, Primitive, blank, register
from poolgpu._reducers import Divisor
from poolgpu._window import Window


@dataclasses.dataclass
class _Sum(Primitive):
    window: Window
    divisor: Divisor

    def saves(self, operands: Operands, result: Any) -> Operands:
        return operands[1:]

    def jvp(self, saved: Operands, tangents: Operands) -> Any:
        return self._linear(type(self))(tangents[0], *saved)

    def broadcast_ranks(self, ranks: Sequence[int]) -> dict[int, int]:
        return {1: ranks[0]}

    def _linear(self, kind: type["_Sum"]) -> "_Sum":
        """Constant padding makes a sum affine, and has no part in its derivatives."""
        window = self.window._replace(padding_value=0) if self.window.padding_mode else self.window
        return kind(self.backend, window, self.divisor)


class Total(_Sum):
    def run(self, backend: Backend, *operands: Any) -> Any:
        x, mask = operands
        return backend.total(x, self.window, self.divisor, mask)

    def blank(self, *operands: Any) -> Any:
        return blank(operands[0], self.window, self.window.outs, operands[0].dtype)

    def backward(self, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (self._linear(Spread)(grad, *saved),)


class Spread(_Sum):
    def run(self, backend: Backend, *operands: Any) -> Any:
        y, mask = operands
        return backend.spread(y, self.window, self.divisor, mask)

    def blank(self, *operands: Any) -> Any:
        return blank(operands[0], self.window, self.window.sizes, operands[0].dtype)

    def backward(self, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (self._linear(Total)(grad, *saved),)


register(Total, "Tensor x, Tensor? mask")
register(Spread, "Tensor y, Tensor? mask")
