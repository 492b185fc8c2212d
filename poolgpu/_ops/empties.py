"""`min_count` and `fill_value`: which windows hold enough cells, and what the others give."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from poolgpu._ops.op import Op, Operands, Run
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.sums import COUNT


class MinCountMask(Op):
    """Whether `least` or more of each window's cells are real. `kept` is an input-shaped mask."""

    least: int

    operands = ("kept",)
    reducer = COUNT

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (torch.bool,)

    def aten_names(self) -> tuple[str, ...]:
        return ()


class FillEmpty(Op):
    """`x`, bit for bit, where `mask` is nonzero, and `value` elsewhere. Its window is one cell."""

    value: float

    reducer = Reducer("fill", is_associative=False)

    def bound(self, magnitude: float) -> float:
        return max(magnitude, abs(self.value) if math.isfinite(self.value) else 0)

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (run(replace(self, value=0), grad, *saved),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        return run(replace(self, value=0), tangents[0], *saved)

    def aten_names(self) -> tuple[str, ...]:
        return ()
