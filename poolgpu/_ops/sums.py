"""Reducers that combine a window's cells into a number: the general case, and the sum."""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._ops.divisor import Divisor
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.op import Op, Operands, Run
from poolgpu._ops.reducer import ORDERED, Reducer

SUM = Reducer("sum", dtypes=ORDERED, combine=torch.add, fold=torch.sum, is_linear=True)
COUNT = Reducer("count")
"""How many cells a mask keeps, which is the divisor of a masked average."""


class Reduce(Op):
    """Combines the cells of each window that `mask` keeps. Each engine runs any subclass.

    A subclass has its derivatives, and a `reducer` that is associative and commutative, and has
    `combine` and `fold`.
    """

    divisor = 1  # type: Divisor

    def bound(self, magnitude: float) -> float:
        is_mean = self.divisor in ("padded", "real") or self.window.is_binomial
        return magnitude if is_mean else magnitude * self.window.cells


class Sum(Reduce):
    """Each window's sum over its divisor, or the transpose of that.

    Integers and bool give int64, and their quotient is truncated toward 0.
    """

    divisor: Divisor = 1
    transposed: bool = False

    reducer = SUM

    @property
    def is_average(self) -> bool:
        return self.divisor != 1

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (dtype if dtype.is_floating_point else torch.int64,)

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (run(linear_sum(self.window, self.divisor, not self.transposed), grad, *saved),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        return run(linear_sum(self.window, self.divisor, self.transposed), tangents[0], *saved)


def linear_sum(window: Window, divisor: Divisor = 1, transposed: bool = False) -> Sum:
    """A sum as derivatives need it: constant padding has no part in them, so it adds 0."""
    window = window._replace(padding_value=0) if window.padding_mode else window
    return Sum(window, divisor, transposed)
