"""Quicker ways to the statistics of segments than their composed forms: in chunks, and in place."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.bags import LONGEST
from poolgpu._engines.tensor.bags.batches import Batches
from poolgpu._engines.tensor.bags.rows import store, table_of
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import new_results
from poolgpu._ops.bags.composite import Cuts
from poolgpu._ops.bags.lists import as_rows, offsets_of
from poolgpu._ops.bags.order import SegmentOrder, Sort, Sorted, keys_of
from poolgpu._ops.bags.parts import without_empty_segments
from poolgpu._ops.bags.segments import Index, Lengths, Segments
from poolgpu._ops.bags.smooth import FAR, SegmentGradient, SegmentSmooth, State, positive_or_1
from poolgpu._ops.geometry.window import indexed_window
from poolgpu._ops.op import Run
from poolgpu._ops.smooth import SOFT, Variance
from poolgpu._ops.tensors import working_dtype
from poolgpu._platform.pages import reuse_freed_blocks

_Fields = Iterator[Tensor]
_SORTED_ALONE = 128
"""A segment with so many cells over all planes repays a call of its own to numpy's sort."""


def _moments(op: SegmentSmooth, cells: Tensor, is_own: Tensor, counts: Tensor) -> _Fields:
    """The fields of a state, along dimension 1 of `cells`, which it overwrites."""
    yield (top := cells.amax(1, keepdim=True).mul_(0.5))
    torch.add(-top, cells, alpha=0.5, out=cells)
    yield (width := cells.amin(1, keepdim=True).neg_())
    mean = cells.mul_(is_own).div_(positive_or_1(width)).sum(1, keepdim=True).div_(counts)
    yield mean * width
    yield cells.addcmul_(mean, is_own, value=-1).square_().sum(1, keepdim=True)


def _exponentials(op: SegmentSmooth, cells: Tensor, is_own: Tensor, counts: Tensor) -> _Fields:
    yield (top := cells.amax(1, keepdim=True))
    gaps, is_soft = cells.sub_(top), op.reducer is SOFT
    powers = (gaps.nan_to_num_(FAR, FAR, FAR).exp() if is_soft else gaps.exp_()).mul_(is_own)
    yield powers.sum(1, keepdim=True).nan_to_num_(0)
    if is_soft:
        yield gaps.mul_(powers).sum(1, keepdim=True)


def _state(run: Run, op: SegmentSmooth, table: Tensor, places: Tensor) -> State:
    """Its fields are `(planes, segments)`. A long segment's is merged from those of its parts."""
    reuse_freed_blocks()
    (bags,) = op.bags(places, table.dtype)
    parts, *higher = bags.levels(LONGEST)
    batches = Batches(table, parts)
    fields: list[Tensor] = []
    reduce = _moments if isinstance(op, Variance) else _exponentials
    for own, rows, cells, _ in batches:
        is_own = batches.is_own(own, rows.shape[1])[:, :, None].to(table.dtype)
        for at, field in enumerate(reduce(op, cells, is_own, is_own.sum(1, keepdim=True))):
            if at == len(fields):
                fields.append(table.new_zeros(parts.size, table.shape[1]))
            fields[at][own] = field[:, 0]
    state = [parts.offsets.diff().to(table.dtype), *[batches.unsorted(each).T for each in fields]]
    if not higher:
        return state
    lengths = (bags.offsets.diff().long() + (LONGEST - 1)) // LONGEST
    window = indexed_window(parts.size, bags.size, False)
    return op.merged(Cuts(run, window, Lengths(), lengths), state)


def _table(x: Tensor) -> Tensor:
    return table_of(as_rows(x.detach(), 1), 1, working_dtype(x.dtype))


def smooth(run: Run, op: SegmentSmooth, x: Tensor, places: Tensor) -> list[Tensor]:
    def compute(op: SegmentSmooth, x: Tensor, places: Tensor) -> list[Tensor]:
        (result,) = new_results(op, x)
        return [result.copy_(op.result(_state(run, op, _table(x), places)).view(result.shape))]

    return without_empty_segments(compute)(op, x, places)


def gradient(
    run: Run, op: SegmentGradient, grad: Tensor, x: Tensor, places: Tensor
) -> list[Tensor]:
    def compute(op: SegmentGradient, grad: Tensor, places: Tensor) -> list[Tensor]:
        assert isinstance(op.of, SegmentSmooth)
        of, table, (result,) = replace(op.of, window=op.window), _table(x), new_results(op, grad)
        seeds = of.seeds(_state(run, of, table, places), _table(grad).T)
        seeds, (owners,) = [each.T.contiguous() for each in seeds], op.bags(places, x.dtype)
        step = max(strategy_of(x).thread_bytes // table[0].nbytes, 1)
        room, target = scratch.dense(x, (2, *table[:step].shape), table.dtype), as_rows(result, 1)
        is_direct = target.is_contiguous() and target.dtype == table.dtype
        for start in range(0, len(table), step):
            cells, own = table[start : start + step], owners.rows[start : start + step]
            spare, out = room[:, : len(cells)]
            out = target[start : start + step].view_as(cells) if is_direct else out
            of.shares(cells, partial(_rows, seeds, own, spare), out)
            if not is_direct:
                store(target, 1, start, out)
        return [result]

    return without_empty_segments(compute)(op, grad, places)


def _rows(tables: list[Tensor], rows: Tensor, out: Tensor, at: int) -> Tensor:
    return torch.index_select(tables[at], 0, rows, out=out)


def _moves(
    index: Tensor, starts: np.ndarray, step: int
) -> Iterator[tuple[slice, Tensor, np.ndarray]]:
    """Groups cells by segment, `step` at a time, since one gather of all would miss the cache.

    For each block it gives the order that sorts its cells, and the places where those then go.
    """
    ends = starts.copy()
    for first in range(0, len(index), step):
        own = index[block := slice(first, first + step)]
        counts = np.bincount(own.numpy(), minlength=len(ends))
        ends += counts
        targets = np.repeat(ends - counts.cumsum(), counts) + np.arange(len(own))
        yield block, Index.order(own, len(ends)), targets


def _sort_on_host(cuts: Cuts, x: Tensor) -> Sort:
    """numpy sorts several times as fast as torch, if it need not say where each key came from."""
    assert isinstance(cuts.placement, Segments)
    lengths, cells = cuts.placement.lengths(cuts.places, cuts.window), x.shape[-1]
    index = cuts.places if isinstance(cuts.placement, Index) else torch.repeat_interleave(lengths)
    edges, counts = offsets_of(lengths).numpy(), lengths.numpy()
    # The keys of 64-bit cells are ranks, which need all of them at once.
    step = cells if x.itemsize == 8 else max(strategy_of(x).thread_bytes // 24, len(counts))
    moves, sources = list(_moves(index, edges[:-1], step)), np.empty(cells, np.int32)
    for block, order, targets in moves:
        sources[targets] = order.numpy() + block.start

    def sort(rows: Tensor) -> Sorted:
        keys = np.empty(rows.shape, np.int32)
        for block, order, targets in moves:
            for row, own in zip(keys, keys_of(rows[:, block]).numpy(), strict=True):
                row[targets] = own.take(order.numpy(), mode="clip")
        if keys.size >= _SORTED_ALONE * len(counts):
            ranked = keys.copy()
            for start, stop in itertools.pairwise(edges.tolist()):
                ranked[:, start:stop].sort()
        else:
            bases = np.repeat(np.arange(len(counts), dtype=np.int64) << 32, counts)
            ranked = np.sort(bases + keys).astype(np.int32)

        def first_with(picked: Tensor) -> Tensor:
            hits = np.flatnonzero(keys == np.repeat(picked.numpy(), counts, 1))
            starts = np.arange(0, keys.size, keys.shape[1])[:, None] + edges[:-1]
            firsts = hits.take(hits.searchsorted(starts), mode="clip") % keys.shape[1]
            return torch.from_numpy(sources[firsts])

        return Sorted(torch.from_numpy(ranked), torch.from_numpy(edges), first_with)

    return sort


def order_statistic(run: Run, op: SegmentOrder, x: Tensor, places: Tensor) -> list[Tensor]:
    def compute(op: SegmentOrder, x: Tensor, places: Tensor) -> list[Tensor]:
        if not strategy_of(x).has_host_memory:
            return op.composed(run, x, places)
        reuse_freed_blocks()
        return op.composed(run, x, places, sorter=_sort_on_host, most=strategy_of(x).tile_bytes)

    return without_empty_segments(compute)(op, x, places)
