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
from poolgpu._ops.bags.segments import Index
from poolgpu._ops.tensors import bits, bits_of, working_dtype
from poolgpu._platform.pages import on_huge_pages

Compute = Callable[..., list[Tensor]]

FEW_SEGMENTS = 1 << 14
"""So many empty segments cost too little to be worth leaving out."""


def _new_results(op: BagOp, x: Tensor) -> list[Tensor]:
    return [on_huge_pages(result) for result in op.new_results(x)]


def without_empty_segments(compute: Compute) -> Compute:
    """Where most segments of an index must be empty, computes only those that it names.

    Their winners lie at the start of the winners' tensor. The rest of that is never written or
    read, so on a CPU it takes no memory.
    """

    @functools.wraps(compute)
    def wrapped(op: BagOp, x: Tensor, places: Tensor, *winners: Tensor) -> list[Tensor]:
        axis = op.window.axes[-1]
        if not isinstance(op.placement, Index) or axis.out <= 4 * axis.size + FEW_SEGMENTS:
            return compute(op, x, places, *winners)
        named, places = places.unique(return_inverse=True)
        named = named.to(x.device)
        few = replace(op, window=op.window._replace(axes=(axis._replace(out=len(named)),)))
        winners = tuple([each[..., : len(named)] for each in winners])
        if op.transposed:
            rows = x.movedim(-1, 0)[named]
            return compute(few, rows.movedim(0, -1), places, *winners)
        values, *found = compute(few, x, places, *winners)
        result, *kept = _new_results(op, x)
        bits(result).fill_(bits_of(op.fill, result.dtype)).index_copy_(-1, named, bits(values))
        for whole, some in zip(kept, found, strict=True):
            whole[..., : len(named)] = some
        return [result, *kept]

    return wrapped


def in_tiles(compute: Compute, add: Callable[[Tensor, Tensor], Tensor] = torch.add) -> Compute:
    """Computes each tile of boxes on its own. In a transpose, `add` sums the tiles' results."""

    @functools.wraps(compute)
    def wrapped(op: BagOp, x: Tensor, places: Tensor, *winners: Tensor) -> list[Tensor]:
        bins = op.placement
        tiles = list(bins.tiles(places, op.window, op.transposed)) if isinstance(bins, Bins) else []
        if len(tiles) < 2:
            return compute(op, x, places, *winners)
        results, total = _new_results(op, x), None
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
