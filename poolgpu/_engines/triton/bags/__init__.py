"""Runs the ops over boxes and segments. `_ops/bags/ops.py` says what they are."""

from typing import Any

from torch import Tensor

from poolgpu._engines.triton.bags import bins, covers, segments
from poolgpu._engines.triton.bags.plans import Tensors, late, replay
from poolgpu._engines.triton.bags.reducers import extreme_for, sum_for
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import Divider, Frame, Tiles, divider, unravel
from poolgpu._engines.triton.reducers.sums import WonSum
from poolgpu._ops.bags.boxes import Bins
from poolgpu._ops.bags.ops import BagExtreme, BagGather, BagScatterAdd, BagSum
from poolgpu._ops.bags.segments import Index
from poolgpu._ops.tensors import working_dtype


def bag_sum(op: BagSum, x: Tensor, places: Tensor) -> list[Tensor]:
    if isinstance(op.placement, Bins):
        return (covers.add if op.transposed else bins.reduce)(op, x, places)
    reducer = sum_for(x.dtype, op.is_mean, op.transposed)
    if op.transposed:
        return segments.spread(op, reducer, {"x": x}, places, op.is_mean)
    return segments.reduce(op, reducer, {"x": x}, places)


def bag_extreme(op: BagExtreme, x: Tensor, places: Tensor) -> list[Tensor]:
    if isinstance(op.placement, Bins):
        return bins.reduce(op, x, places)
    return segments.reduce(op, extreme_for(x.dtype, op.reducer.prefers_least), {"x": x}, places)


def bag_scatter_add(op: BagScatterAdd, y: Tensor, places: Tensor, winners: Tensor) -> list[Tensor]:
    if isinstance(op.placement, Bins):
        return covers.add(op, y, places, winners)
    return segments.spread(op, WonSum(working_dtype(y.dtype)), {"x": y, "winners": winners}, places)


def read_bag_winners(
    tiles: Tiles, sizes: tuple[Divider, ...], cells: Number, bags: Number, index: Any
) -> None:
    site = tiles.site()
    site = site._replace(is_item=site.is_item & (site.cells[0] < bags))
    winner = site.read("winners")
    is_real = site.is_item & tl.is_index(winner, cells)
    if index is not None:  # The winner of an empty segment may never have been written.
        is_real = is_real & (tl.load(index, winner, is_real) == site.cells[0])
    source = site._replace(cells=(*unravel(tl.maximum(winner, 0), sizes),), is_real=is_real)
    site.write("result", source.read("x", as_bits=True), as_bits=True)


def _gather(tensors: Tensors, rank: int) -> None:
    index, x = tensors.pop("index", None), tensors["x"]
    arguments = (*map(divider, x.shape[-rank:][1:]),), late("cells"), late("bags"), index
    Frame(tensors, rank, True).launch(read_bag_winners, tensors["result"].shape[-rank:], *arguments)


def bag_gather(op: BagGather, x: Tensor, places: Tensor, winners: Tensor) -> list[Tensor]:
    rank, (result,) = len(op.sizes), op.new_results(x)
    tensors = {"x": x, "winners": winners, "result": result}
    if isinstance(op.placement, Index):
        tensors["index"] = places.contiguous()
    replay(_gather, (rank,), tensors, -rank, cells=x.shape[-rank:].numel(), bags=op.sizes[0])
    return [result]
