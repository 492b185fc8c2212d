"""The order statistics of segments: indices for max and min, and median, quantile and mode.

For the last three, a sort orders each plane by segment and then by value. That finds the
winners, and a gather gives their values.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._ops.bags.composite import Composite, Cuts
from poolgpu._ops.bags.ops import BagExtreme, BagGather, BagScatterAdd
from poolgpu._ops.bags.segments import Lengths
from poolgpu._ops.op import OpCall, Operands, Results, Run, unpacked
from poolgpu._ops.order import MODE
from poolgpu._ops.ranks import MIDDLE, Rank
from poolgpu._ops.tensors import bits, bits_of, working_dtype
from poolgpu._platform.recorders import beside, for_float64

_NAN = -(2**31)
"""A NaN's key, which is below every number's."""


class Sorted(NamedTuple):
    """Some planes, each as a row."""

    keys: Tensor
    """By segment and then by value. The low 32 bits are those of `keys_of`."""
    edges: Tensor
    """Where each segment starts among the keys, and then their number."""
    first_with: Callable[[Tensor], Tensor]
    """From one key of each segment, gives the first cell that has it."""


Sort = Callable[[Tensor], Sorted]


class SegmentExtreme(BagExtreme):
    with_indices: bool = False
    """Whether the call also returns the winners."""

    @property
    def shows_winners(self) -> bool:
        """Whether the results after the first are read for empty segments too."""
        return self.with_indices or isinstance(self, SegmentBlend)

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        return replace(self, keeps_winners=is_differentiated or self.with_indices), operands

    def finish(self, run: Run, operands: Operands, results: Results) -> Results:
        y, *winners = unpacked(results)
        if not self.with_indices:
            return y
        return y, torch.empty_like(y, dtype=torch.int64).copy_(winners[0])


def _stable_sort(cuts: Cuts, x: Tensor) -> Sort:
    bases = cuts.owners(x) << 32
    firsts = (torch.arange(1, cuts.window.outs[0] + 2, device=x.device) << 32) + _NAN

    def sort(rows: Tensor) -> Sorted:
        keys, order = (bases + keys_of(rows.contiguous())).sort(stable=True)
        edges = torch.searchsorted(keys[0], firsts)
        return Sorted(keys, edges, lambda own: order.gather(1, torch.searchsorted(keys, own)))

    return sort


def keys_of(x: Tensor) -> Tensor:
    """int32 in the order of each row's values. Both zeros have one key."""
    words = bits(x)
    limits = torch.iinfo(words.dtype)
    if x.is_floating_point():
        keys = (words & limits.max).mul_(words.sign())
    else:
        keys = words if x.dtype.is_signed else words ^ limits.min
    if x.itemsize == 8:  # The number of different values below a cell takes half the bits.
        ranked, order = keys.sort()
        rises = (ranked != ranked.roll(1, 1)).cumsum(1, dtype=torch.int32)
        keys = torch.empty_like(rises).scatter_(1, order, rises)
    return keys.int().masked_fill_(x.isnan(), _NAN) if x.is_floating_point() else keys.int()


class SegmentOrder(Composite, SegmentExtreme):
    """The cell that `reducer` picks among each segment's sorted cells."""

    rank: Rank = MIDDLE

    def compute(
        self,
        run: Run,
        *operands: Any,
        sorter: Callable[[Cuts, Tensor], Sort] = _stable_sort,
        most: int = 1 << 24,
    ) -> list[Tensor]:
        """It sorts about `most` cells at a time."""
        x, places = operands
        cuts, cells = Cuts.of(self, run, places), x.shape[-1]
        sort = sorter(cuts, x)
        blocks = x.detach().reshape(-1, cells).split(max(most // cells, 1))
        found = zip(*[self._winners(cuts, rows, sort) for rows in blocks], strict=True)
        kept = [torch.cat(each).view(*x.shape[:-1], -1) for each in found]
        gather = BagGather(self.window, self.placement, self.order)
        y = self._value([run(gather, x, places, winners) for winners in kept[:2]], kept)
        bits(y).masked_fill_(kept[0] < 0, bits_of(self.fill, y.dtype))
        return [y, *kept]

    def _value(self, cells: list[Tensor], kept: list[Tensor]) -> Tensor:
        return cells[0]

    def _winners(self, cuts: Cuts, rows: Tensor, sort: Sort) -> list[Tensor]:
        (ranked, edges, first_with), last = sort(rows), rows.shape[1] - 1
        starts, counts = edges[:-1], edges.diff()
        least = ranked.index_select(1, starts.clamp(max=last))
        has_nan = (least.int() == _NAN) & rows.is_floating_point()

        def winners(spots: Tensor) -> Tensor:
            picked = ranked.gather(1, spots.clamp(0, last).expand_as(least))
            found = first_with(torch.where(has_nan, least, picked))
            return found.int().masked_fill(counts == 0, -1)

        if self.reducer is MODE:
            in_order = cuts._replace(placement=Lengths(), places=counts)
            keys = (in_order.owners(rows) << 32) + ranked.int()
            spots = torch.arange(last + 1, device=rows.device)
            runs = (torch.searchsorted(keys, keys, right=True) - spots).int()
            return [winners(in_order.first_peak(runs).long())]
        dtype = working_dtype(rows.dtype)
        ranks, weights = self.rank.among(for_float64(counts).double(), 8 * dtype.itemsize)
        lower = winners(spots := starts + beside(ranks.long(), rows))
        if not self.rank.blends:
            return [lower]
        weights = beside(weights.to(dtype), rows)
        upper = winners(spots + (weights > 0))
        is_one = upper == lower
        return [lower, upper.masked_fill(is_one, -1), torch.where(is_one, 0, weights)]


def between(low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    """`low` itself where `weight` is 0. Between a number and an infinity lies that infinity."""
    gap = high - low
    y = torch.where(gap < math.inf, low + gap * weight, low * (1 - weight) + high * weight)
    return torch.where(weight > 0, y, low)


class SegmentBlend(SegmentOrder):
    """A quantile that may lie between two cells. It keeps what `Blend` in `_ops/order.py` does."""

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        kept = torch.int32, torch.int32, working_dtype(dtype)
        return (dtype, *kept) if self.keeps_winners else (dtype,)

    def new_results(self, x: Tensor) -> list[Tensor]:
        results = super().new_results(x)
        return results + [torch.empty_like(results[1], dtype=d) for d in self.dtypes(x.dtype)[2:]]

    def trivial_results(self, x: Tensor) -> list[Tensor]:
        results = super().trivial_results(x)
        return results[:2] + [each.fill_(-1) for each in results[2:]]

    def _value(self, cells: list[Tensor], kept: list[Tensor]) -> Tensor:
        low, high = (each.to(kept[2].dtype) for each in cells)
        return between(low, high, kept[2]).to(cells[0].dtype)

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return operands[1], *results[1:]

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        places, lower, upper, weight = saved
        add = BagScatterAdd(self.window, self.placement, self.order)
        of_lower = run(add, grad * (1 - weight), places, lower)
        return ((of_lower + run(add, grad * weight, places, upper)).to(grad.dtype),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        places, *winners, weight = saved
        gather = BagGather(self.window, self.placement, self.order)
        lower, upper = (run(gather, tangents[0], places, each) for each in winners)
        return (lower * (1 - weight) + upper * weight).to(lower.dtype)
