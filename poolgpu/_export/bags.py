"""Regions and segments: each entry's row is gathered, and then scattered to its bag.

The number of entries depends on the data, which every tool but TorchScript's compiler can record.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._export import empties, order, sums
from poolgpu._export.windows import number
from poolgpu._ops.bags.boxes import Bins, SampledBins
from poolgpu._ops.bags.lists import Entries, as_rows
from poolgpu._ops.bags.ops import BagExtreme, BagOp, BagSum
from poolgpu._ops.bags.order import SegmentExtreme
from poolgpu._ops.bags.segments import Spans
from poolgpu._ops.geometry.window import Axis
from poolgpu._ops.op import Results
from poolgpu._ops.overflow import halves, quotient
from poolgpu._ops.tensors import working_dtype
from poolgpu._platform.recorders import beside, for_float64, is_for_onnx, is_for_program, live
from poolgpu._platform.torch_private import is_tracing


def _ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """`lists.ranges` without `repeat_interleave`, which ONNX export makes a loop or refuses."""
    ends = torch.cat([counts.new_zeros(1), counts]).cumsum(0)
    count: Any = ends[-1] if is_tracing() else ends[-1].item()
    numbers = torch.arange(count + 1, device=counts.device)
    marks = torch.zeros_like(numbers).scatter_add(0, ends[1:], torch.ones_like(counts))
    owners = marks.cumsum(0)[:-1]
    return owners, numbers[:-1] + (starts - ends[:-1]).index_select(0, owners)


class Gathered:
    """The input's row for each entry of each bag, and the steps from those rows to a result."""

    def __init__(self, op: BagOp, x: Tensor, places: Tensor) -> None:
        rank = len(op.sizes)
        self.op, self.x, self.outs = op, x, [live(out) for out in op.sizes]
        axes = [Axis(size, out, 1) for size, out in zip(x.shape[-rank:], self.outs, strict=True)]
        places = for_float64(places) if isinstance(op.placement, Bins) else places
        found = op.placement.entries(places, op.window._replace(axes=tuple(axes)), _ranges)
        weights = found.weights
        if weights is not None:
            weights = beside(weights.to(working_dtype(x.dtype)), x)
        self.entries = Entries(beside(found.bags, x), beside(found.rows, x), weights)
        table = as_rows(x, rank).flatten(rank).flatten(0, rank - 1)
        self.rows = table.index_select(0, self.entries.rows)
        self.count = math.prod(self.outs[1:], start=self.outs[0])

    def weighted(self, rows: Tensor) -> Tensor:
        weights = self.entries.weights
        return rows if weights is None else rows * weights[:, None]

    def scattered(self, values: Tensor, start: Tensor, reduce: str) -> Tensor:
        """`values`, with a row for each entry, reduced into bags that begin as `start`."""
        index = beside(self.entries.bags, values)[:, None].expand_as(values)
        bags = start.expand(self.count, values.shape[1])
        if reduce == "sum":
            return bags.scatter_add(0, index, values)
        if not (is_tracing() and is_for_onnx()):
            return bags.scatter_reduce(0, index, values, reduce)
        # The older exporter declares this op's result as 1-d, of which ONNX Runtime would warn.
        index = index * values.shape[1] + torch.arange(values.shape[1], device=index.device)
        flat = bags.flatten().scatter_reduce(0, index.flatten(), values.flatten(), reduce)
        return flat.view(self.count, values.shape[1])

    def lengths(self) -> Tensor:
        ones = torch.ones_like(self.entries.bags)[:, None]
        return self.scattered(ones, number(0, ones), "sum")

    def result(self, rows: Tensor) -> Tensor:
        rank = len(self.outs)
        planes = list(self.x.shape[:-rank])
        y = rows.reshape([*self.outs, *planes])
        return in_order(y.permute(*range(rank, y.dim()), *range(rank)), self.op.order)

    def at(self, values: Tensor, winners: Tensor) -> Tensor:
        """The `values` of the entries that win, which count from 1. Each 0 gives the fill."""
        fill = order.as_keys(number(self.op.fill, self.x)).expand(1, values.shape[1])
        return torch.cat([fill, values]).gather(0, winners)

    def picked(self, values: Tensor, winners: Tensor) -> Results:
        y = self.result(order.from_keys(self.at(values, winners), self.x))
        if not (isinstance(self.op, SegmentExtreme) and self.op.with_indices):
            return y
        return y, self.result(torch.cat([number(-1, winners), self.entries.rows])[winners])


def in_order(y: Tensor, last: Sequence[int]) -> Tensor:
    """`y`, with its `last` dimensions in that order in memory."""
    dims = [*range(y.dim() - len(last)), *[y.dim() + dim for dim in last]]
    return y.permute(dims).contiguous().permute([dims.index(dim) for dim in range(y.dim())])


def _onnx_roi_align(op: BagSum, bins: SampledBins, x: Tensor, boxes: Tensor) -> Tensor:
    """ONNX's own operator, which needs no room for the entries."""
    (count, height, width), corners = op.sizes, boxes[:, 1:].float()
    if bins.aligned and bins.sampling_ratio <= 0 and bins.scale > 0:
        # A backwards box has no samples, like an empty one, but ONNX Runtime fails on it.
        corners = torch.cat([corners[:, :2], torch.maximum(corners[:, :2], corners[:, 2:])], 1)
    y = torch.onnx.ops.symbolic(
        "RoiAlign",
        [x.transpose(0, 1).float(), corners, boxes[:, 0].long()],
        {
            "coordinate_transformation_mode": "half_pixel" if bins.aligned else "output_half_pixel",
            "output_height": height,
            "output_width": width,
            "sampling_ratio": max(bins.sampling_ratio, 0),
            "spatial_scale": bins.scale,
        },
        dtype=torch.float32,
        shape=(count, x.shape[0], height, width),
    )
    return in_order(sums.narrowed(y, x).transpose(0, 1), op.order)


def total(op: BagSum, x: Tensor, places: Tensor) -> Tensor:
    if isinstance(op.placement, SampledBins) and is_for_onnx() and is_for_program():
        is_narrow = x.dtype != torch.float64 and places.dtype != torch.float64
        is_2d = x.dim() == 4 and len(op.sizes) == 3
        if is_narrow and is_2d and all(type(out) is int for out in op.sizes[1:]):
            return _onnx_roi_align(op, op.placement, x, places)
    gathered = Gathered(op, x, places)
    rows, lengths = gathered.weighted(sums.widened(gathered.rows)), gathered.lengths()
    divisors = lengths.clamp(min=1)
    if not x.is_floating_point():
        parts = halves(rows.long()) if op.is_mean else [rows.long()]
        totals = [gathered.scattered(each, number(0, lengths), "sum") for each in parts]
        y = quotient(totals[0], totals[1], divisors, 2**30) if op.is_mean else totals[0]
    else:
        # A segment may be too long to add up in float32. Dividing first keeps a mean finite.
        if gathered.entries.weights is None:
            rows = for_float64(rows).double()
        if op.is_mean:
            own = divisors.index_select(0, gathered.entries.bags)
            rows = rows / beside(own, rows).to(rows.dtype)
        y = beside(sums.narrowed(gathered.scattered(rows, number(0, rows), "sum"), x), x)
    return gathered.result(empties.filled(y, lengths > 0, number(op.fill, y)))


def spread(op: BagSum, y: Tensor, places: Tensor) -> Tensor:
    """The transpose of a sum over segments."""
    bags, rows, _ = op.placement.entries(places, op.window, _ranges)
    shares = y.index_select(y.dim() - 1, bags)
    if not isinstance(op.placement, Spans):  # Each cell has one entry, and they are in order.
        return shares
    return y.new_zeros(live(op.sizes[0])).scatter_add(0, rows, shares)


def extreme(op: BagExtreme, x: Tensor, places: Tensor) -> Results:
    """Finds each bag's winner and gathers it, so that a tie's gradient goes to the first cell."""
    gathered, least = Gathered(op, x, places), op.reducer.prefers_least
    values, bags = gathered.weighted(order.as_keys(gathered.rows)), gathered.entries.bags
    if gathered.entries.weights is not None:
        values = torch.where(gathered.entries.weights[:, None] == 0, number(0, values), values)
    keys = order.reversed_keys(values.detach()) if least else values.detach()
    worst = order.as_keys(order.empty_extreme(x, least))
    best = gathered.scattered(keys, order.reversed_keys(worst) if least else worst, "amax")

    # Entries count from 1. The highest rank wins: the last NaN's, or else the first best cell's.
    numbers = torch.ones_like(bags).cumsum(0)[:, None]
    none = number(-(2**62), numbers)
    ranks = torch.where(keys == best.index_select(0, bags), -numbers, none)
    if x.is_floating_point():
        ranks = torch.where(keys.isnan(), numbers, ranks)
    ranks = gathered.scattered(ranks, none, "amax")
    winners = torch.where(ranks == none, number(0, ranks), ranks).abs()
    return gathered.picked(values, winners)
