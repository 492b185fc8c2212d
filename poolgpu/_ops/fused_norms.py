"""Norms for an engine that can spare a first derivative its copies. Its `adapt` swaps them in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from poolgpu._ops.norms import Norm, Weighted, per_cell
from poolgpu._ops.op import OpCall, Operands, Run
from poolgpu._ops.tensors import working_dtype


class KeptNorm(Norm):
    """Gives the user's result, and then a precise copy for backward. It has no forward mode."""

    @property
    def precise(self) -> Norm:
        """The op whose one result is that copy."""
        return Norm(**vars(self))

    @staticmethod
    def of(op: Norm) -> "KeptNorm":
        return KeptNorm(**vars(replace(op, is_precise=True)))

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return dtype, working_dtype(dtype)

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        return self, operands

    def finish(self, run: Run, operands: Operands, results: Any) -> Tensor:
        return results[0]

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return super().saves(operands, results[1:])

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        if not torch.is_grad_enabled():
            return super().backward(run, saved, needs, grad)
        # A higher derivative may follow, and the copy has none.
        (x, _, mask, exponent), op = saved, self.precise
        return op.backward(run, (x, run(op, x, mask, exponent), mask, exponent), needs, grad)

    def _by_exponent(self, run: Run, saved: Operands) -> Tensor:
        if not self.window.is_whole():
            return super()._by_exponent(run, saved)
        _, y, _, exponent = saved
        terms = replace(self._weighted(self.power, False, y.dtype), is_by_exponent=True)
        logs = run(WeightedLogs(**vars(terms)), *saved, None)
        return logs / per_cell(exponent, self.window, y)


class WeightedLogs(Weighted):
    """`Weighted` over whole planes, with `log_ratios` in place of `a`. It has no derivative."""
