"""Ops over segments that are stated as other ops, so that every engine and export has them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._ops.bags.lists import BagPlacement
from poolgpu._ops.bags.ops import BagExtreme, BagOp, BagSum
from poolgpu._ops.bags.segments import Index, Spans
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.op import Bounds, Operands, Run
from poolgpu._ops.order import MAX
from poolgpu._ops.tensors import assert_on_device
from poolgpu._platform.devices import is_captured
from poolgpu._platform.recorders import beside, live


class Composite(BagOp):
    """An engine with no code of its own for such an op calls `composed`."""

    def compute(self, run: Run, *operands: Any) -> list[Tensor]:
        """The results in any layout, and perhaps wider. `run` neither checks nor differentiates."""
        raise NotImplementedError

    def composed(self, run: Run, *operands: Any, **how: Any) -> list[Tensor]:
        found = self.compute(run, *operands, **how)
        pairs = zip(self.new_results(operands[0]), found, strict=False)
        return [result.copy_(values) for result, values in pairs]


class Cuts(NamedTuple):
    """The segments of the last axis, with the steps between their cells and themselves."""

    run: Run
    window: Window
    placement: BagPlacement
    places: Tensor

    @classmethod
    def of(cls, op: BagOp, run: Run, places: Tensor) -> "Cuts":
        return cls(run, op.window, op.placement, places)

    def _on(self, x: Tensor) -> tuple[Window, BagPlacement, tuple[int, ...]]:
        """An op's first fields. Its result has the planes innermost, as the engines like them."""
        return self.window, self.placement, (-1, *range(-x.dim(), -1))

    def total(self, x: Tensor, is_mean: bool = False) -> Tensor:
        return self.run(BagSum(*self._on(x), is_mean), x, self.places)

    def peak(self, x: Tensor) -> Tensor:
        """Each segment's greatest float, with no gradient."""
        return self.run(BagExtreme(*self._on(x), MAX, -math.inf), x.detach(), self.places)

    def first_peak(self, x: Tensor) -> Tensor:
        """The place of each segment's first greatest cell, and -1 if it has none."""
        return self.run(BagExtreme(*self._on(x), MAX, keeps_winners=True), x, self.places)[1]

    def spread(self, y: Tensor) -> Tensor:
        """Gives each cell its segment's value."""
        return self.run(BagSum(*self._on(y), transposed=True), y, self.places)

    def owners(self, like: Tensor) -> Tensor:
        """Each cell's segment, counted from 1. A cell that is in none has 0."""
        if isinstance(self.placement, Index):
            return beside(self.places, like) + 1
        return self.spread(torch.arange(live(self.window.outs[0]), device=like.device) + 1)


class Owners(Composite):
    """Each cell's segment, counted from 1, and 0 where a mask does not keep the cell.

    That is an index with one segment more, which is how any op over segments gets a mask.
    """

    operands = ("kept", "places")
    transposed = True

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (torch.int64,)

    def compute(self, run: Run, *operands: Any) -> list[Tensor]:
        kept, places = operands
        return [Cuts.of(self, run, places).owners(kept) * kept.long()]

    def faults(self, kept: Tensor, places: Tensor) -> Tensor:
        """As a placement's, less an index's masked entries, and with spans that share a cell."""
        is_wrong = self.placement.faults(places, self.window)
        if isinstance(self.placement, Index):
            return is_wrong & is_used(kept)
        return is_wrong | Spans.overlaps(places) if isinstance(self.placement, Spans) else is_wrong

    def check(self, operands: Operands, bounds: Bounds) -> None:
        kept, places = operands
        if is_captured(places):
            assert_on_device(self.faults(kept, places))
        elif self.faults(kept, places).any():
            is_index = isinstance(self.placement, Index)
            self.placement.check(places[is_used(kept)] if is_index else places, self.window)
            raise ArgumentError(f"input has items that overlap: {Spans.APART}")


def is_used(kept: Tensor) -> Tensor:
    """Whether any plane keeps each cell of the last axis."""
    # ONNX Runtime's ReduceMax, which `any` becomes, is true of an empty tensor.
    return kept if kept.dim() == 1 else kept.float().sum(list(range(kept.dim() - 1))) > 0
