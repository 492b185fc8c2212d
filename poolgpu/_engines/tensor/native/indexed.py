"""Ops for a max or a min that keeps torch's indices, from which backward is one kernel."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.tensor.winners import plane_offsets
from poolgpu._ops.op import Op, OpCall, Operands, Results, Run
from poolgpu._ops.order import Numbering
from poolgpu._ops.reducer import Reducer


class IndexedExtreme(Op):
    """Each window's extreme, and its row-major index in its plane. It has no empty window."""

    reducer: Reducer = field()
    numbering: Numbering | None = None
    """If given, the user gets the indices too. It is never column-major."""
    is_differentiated: bool = False
    index_dtype: torch.dtype = torch.int64

    operands = ("x",)

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return dtype, self.index_dtype

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        return self, operands[:1]

    def finish(self, run: Run, operands: Operands, results: Any) -> Results:
        values, indices = results
        if self.numbering is None:
            return values
        dtype = torch.int32 if self.numbering.bits == 32 else torch.int64
        indices = indices.to(dtype, copy=self.is_differentiated)  # Backward needs the original.
        if self.numbering.whole_tensor:
            indices += plane_offsets(values, self.window)
        return values, indices

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return results[1:2]

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (run(AtIndices(self.window, transposed=True), grad, *saved),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        return run(AtIndices(self.window), tangents[0], *saved)


class AtIndices(Op):
    """The cell of `x` at each index. The transpose adds each window's value to that cell."""

    transposed: bool = False

    operands = ("x", "indices")

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (run(replace(self, transposed=not self.transposed), grad, *saved),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        return run(self, tangents[0], *saved)
