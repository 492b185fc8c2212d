"""Runs an op over bags as smaller ones, where its lists would dwarf its input and its result.

Each function here wraps an engine's `compute(op, x, places, *winners)`, which gives the results.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from poolgpu._ops.bags.boxes import Bins
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.bags.order import SegmentExtreme
from poolgpu._ops.bags.segments import Index
from poolgpu._ops.tensors import bits, bits_of, working_dtype
from poolgpu._platform.pages import on_huge_pages

Compute = Callable[..., list[Tensor]]

FEW_SEGMENTS = 1 << 14
"""So many empty segments cost too little to be worth leaving out."""


def _segments_of(y: Tensor, named: Tensor) -> Tensor:
    """Some of its segments, with the planes innermost in memory."""
    return y.movedim(-1, 0)[named].movedim(0, -1)


def without_empty_segments(compute: Compute) -> Compute:
    """Where most segments of an index must be empty, computes only those that it names.

    Unless it shows them, an op never writes the others' winners, so on a CPU they take no memory.
    """

    @functools.wraps(compute)
    def wrapped(op: BagOp, x: Tensor, places: Tensor, *winners: Tensor) -> list[Tensor]:
        axis = op.window.axes[-1]
        if not isinstance(op.placement, Index) or axis.out <= 4 * axis.size + FEW_SEGMENTS:
            return compute(op, x, places, *winners)
        named, places = places.unique(return_inverse=True)
        named = named.to(x.device)
        few = replace(op, window=op.window._replace(axes=(axis._replace(out=len(named)),)))
        winners = tuple([_segments_of(each, named) for each in winners])
        if op.transposed:
            return compute(few, _segments_of(x, named), places, *winners)
        found = compute(few, x, places, *winners)
        results = op.new_results(x)
        bits(on_huge_pages(results[0])).fill_(bits_of(op.fill, results[0].dtype))
        for result in results[1:] if isinstance(op, SegmentExtreme) and op.shows_winners else ():
            result.fill_(-1)
        for result, some in zip(results, found, strict=True):
            bits(result).index_copy_(-1, named, bits(some))
        return results

    return wrapped


def in_tiles(compute: Compute, add: Callable[[Tensor, Tensor], Tensor] = torch.add) -> Compute:
    """Computes each tile of boxes on its own. In a transpose, `add` sums the tiles' results."""

    @functools.wraps(compute)
    def wrapped(op: BagOp, x: Tensor, places: Tensor, *winners: Tensor) -> list[Tensor]:
        bins = op.placement
        tiles = list(bins.tiles(places, op.window, op.transposed)) if isinstance(bins, Bins) else []
        if len(tiles) < 2:
            return compute(op, x, places, *winners)
        results, total = [on_huge_pages(each) for each in op.new_results(x)], None
        for place, window in tiles:
            tile = replace(op, window=window)
            own: Any = ..., *place
            others = places[place[0]], *[each[own] for each in winners]
            if op.transposed:
                (share,) = compute(tile, x[own].to(working_dtype(x.dtype)), *others)
                total = share if total is None else add(total, share)
            else:
                for result, some in zip(results, compute(tile, x, *others), strict=True):
                    result[own].copy_(some)
        return results if total is None else [results[0].copy_(total)]

    return wrapped
