"""Runs the ops over bags. Sums are torch's `embedding_bag`, where that adds each bag in order."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from poolgpu._engines.tensor.bags.batches import gathered_sums
from poolgpu._engines.tensor.bags.extremes import Extremes
from poolgpu._engines.tensor.bags.rows import blocks, filled, store, table_of
from poolgpu._engines.tensor.scatters import add_at
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import keep, new_results, without_missing
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.bags.lists import Bags, as_rows, rows_at
from poolgpu._ops.bags.ops import BagExtreme, BagGather, BagOp, BagScatterAdd, BagSum
from poolgpu._ops.bags.parts import in_tiles, without_empty_segments
from poolgpu._ops.bags.segments import Index, Lengths, Segments
from poolgpu._ops.tensors import bits, working_dtype
from poolgpu._platform.devices import has_float64, trusts
from poolgpu._platform.pages import on_huge_pages, reuse_freed_blocks

LONGEST = 256
"""The most entries that are added in sequence, or given to one thread. More go in levels."""
HELD_BYTES = 32 << 20
"""The most bytes of bags to keep from one block of planes for the next."""

Reduce = Callable[[Tensor, Sequence[Bags]], list[Tensor]]
"""From a dense table of rows and some levels of bags, the rows of each result."""


def _held(parts: Iterator[Bags]) -> tuple[list[Bags], Iterator[Bags] | None]:
    """The first parts, and the others if they are too many to hold."""
    held, nbytes = [], 0
    for bags in parts:
        held.append(bags)
        nbytes += bags.nbytes
        if nbytes > HELD_BYTES:
            return held, parts
    return held, None


def _pieces(parts: Iterator[Bags], most: int, unit: int) -> Iterator[tuple[int, list[Bags]]]:
    """The levels of up to `most` bags at a time, with the first one's number.

    Pieces end on a multiple of `unit` where they can, so that each is stored in one copy.
    """
    first, most = 0, most // unit * unit or most
    for bags in parts:
        ends = range(most - first % most, bags.size, most)
        for start, stop in itertools.pairwise([0, *ends, bags.size]):
            yield first + start, bags.part(start, stop).levels(LONGEST)
        first += bags.size


def _reduced(
    op: BagOp, x: Tensor, places: Tensor, dtype: torch.dtype, reduce: Reduce, nbytes: int
) -> list[Tensor]:
    """The op's results. `reduce` takes rows of `dtype`, and makes about `nbytes` at a time."""
    reuse_freed_blocks()
    rank, results = len(op.sizes), new_results(op, x)
    cells, targets = as_rows(x, rank), [as_rows(result, rank) for result in results]
    rows = math.prod(cells.shape[:rank])
    held, others = _held(op.bags(places, x.dtype))
    is_laid_out = cells.dtype == dtype and cells.is_contiguous()
    planes = blocks(cells, rank, is_whole=is_laid_out or others is not None)
    width = cells[planes[0]].numel() // rows
    most = max(nbytes // (4 * width), 1)
    unit = math.prod(op.sizes[1:])
    stream = _pieces(itertools.chain(held, others or ()), most, unit)
    pieces = stream if len(planes) == 1 else list(stream)
    # If few rows are read, it is quicker to fetch those than to lay them all out.
    is_sparse = not (is_laid_out or others) and 8 * sum(len(each.rows) for each in held) < rows

    for block in planes:
        table = cells if is_sparse else table_of(cells[block], rank, dtype)
        for start, levels in pieces:
            if is_sparse:
                made = _from_few_rows(cells[block], rank, dtype, levels, reduce)
            else:
                made = reduce(table, levels)
            for target, part in zip(targets, made, strict=True):
                store(target[block], rank, start, part)
        del table
    return results


def _from_few_rows(
    cells: Tensor, rank: int, dtype: torch.dtype, levels: Sequence[Bags], reduce: Reduce
) -> list[Tensor]:
    first, *later = levels
    rows = torch.cat([first.rows, first.rows.new_zeros(1)])  # The table must not be empty.
    table = table_of(rows_at(bits(cells), rank, rows).view(cells.dtype), 1, dtype)
    numbers = torch.arange(len(first.rows), dtype=torch.int32, device=rows.device)
    values, *winners = reduce(table, [first._replace(rows=numbers), *later])
    return [values, *[torch.where(each < 0, each, rows[each]) for each in winners]]


def _sums(fill: float, table: Tensor, levels: Sequence[Bags]) -> list[Tensor]:
    for bags in levels:
        if table.is_floating_point() and trusts("embedding_bag", table.device):
            table = _embedded_sums(table.detach(), bags)
        else:
            table = gathered_sums(table.detach(), bags)
    if bags.divisors is not None:
        rounding = None if table.is_floating_point() else "trunc"
        table.div_(bags.divisors[:, None], rounding_mode=rounding)
    is_zero = fill == 0 and math.copysign(1, fill) > 0
    return [table if is_zero else filled(table, bags.offsets.diff(), fill)]


def _embedded_sums(table: Tensor, bags: Bags) -> Tensor:
    # On one column, `embedding_bag` takes ten times as long as this.
    if table.shape[1] == 1 and trusts("segment_reduce", table.device):
        terms = table[:, 0].index_select(0, bags.rows)
        terms = terms if bags.weights is None else terms.mul_(bags.weights)
        return torch.segment_reduce(terms, "sum", offsets=bags.offsets, unsafe=True)[:, None]
    return torch.nn.functional.embedding_bag(
        bags.rows,
        table,
        bags.offsets,
        mode="sum",
        per_sample_weights=bags.weights,
        include_last_offset=True,
    )


def _binned(op: BagSum, x: Tensor, index: Tensor) -> Tensor:
    """Sums one plane with no sort. float64 has room for any number of narrower floats."""
    (result,), (size,), cells = new_results(op, x), op.sizes, x.detach().reshape(-1)
    sums, step = cells.new_zeros(size, dtype=torch.float64), strategy_of(x).thread_bytes // 8
    for some, own in zip(index.split(step), cells.split(step), strict=True):
        sums.scatter_add_(0, some, own.double())
    lengths = index.bincount(minlength=size)
    result.view(-1).copy_(sums.div_(lengths.clamp(min=1)) if op.is_mean else sums)
    filled(result.view(-1), lengths, op.fill)
    return result


def _spread(op: BagSum, segments: Segments, y: Tensor, places: Tensor) -> Tensor:
    """The transpose for one plane, each of whose cells lies in just one segment."""
    (result,), shares = new_results(op, y), y.detach().reshape(-1).to(working_dtype(y.dtype))
    shares = shares / segments.lengths(places, op.window) if op.is_mean else shares
    (bags,) = segments.bags(places, op.window, True, shares.dtype)
    torch.index_select(shares.to(y.dtype), 0, bags.rows, out=result.view(-1))
    return result


@without_empty_segments
@in_tiles
def bag_sum(op: BagSum, x: Tensor, places: Tensor) -> list[Tensor]:
    if x.is_floating_point() and x.numel() == x.shape[-1]:
        if op.transposed and isinstance(op.placement, Index | Lengths):
            return [_spread(op, op.placement, x, places)]
        is_narrow = x.dtype != torch.float64
        if isinstance(op.placement, Index) and is_narrow and trusts("scatter_add", x.device):
            return [_binned(op, x, places)]

    def compute(op: BagSum, x: Tensor) -> Tensor:
        dtype, nbytes = working_dtype(x.dtype), strategy_of(x).thread_bytes
        return _reduced(op, x, places, dtype, partial(_sums, op.fill), nbytes)[0]

    return [op.without_overflow(compute, x, places, strategy_of(x).reads_values)]


@without_empty_segments
@in_tiles
def bag_extreme(op: BagExtreme, x: Tensor, places: Tensor) -> list[Tensor]:
    extremes, cells = Extremes(op), as_rows(x, 1)
    if isinstance(op.placement, Index) and extremes.may_ignore_order(x) and cells.is_contiguous():
        (result,) = new_results(op, x)
        if (values := as_rows(result, 1)).is_contiguous():
            table = table_of(cells, 1, x.dtype).detach()
            if extremes.scattered(table, places, values.view(len(values), -1)):
                return [result]
    # Bags are batched by length, which wants more of them at a time.
    return _reduced(op, x, places, x.dtype, extremes, strategy_of(x).chunk_bytes)


def _at_winners(
    winners: Tensor, rank: int
) -> Iterator[tuple[tuple[slice, ...], Tensor, Tensor | None]]:
    """Some bags at a time, in order: their place, their winners' rows, and which have a winner."""
    bags, width = tuple(map(range, winners.shape[:rank])), math.prod(winners.shape[rank:])
    for some in chunks.cut(bags, strategy_of(winners).thread_bytes // (8 * width)):
        place = tuple([slice(each.start, each.stop) for each in some])
        yield place, *without_missing(table_of(winners[place], rank, torch.int32))


@without_empty_segments
def bag_gather(op: BagGather, x: Tensor, places: Tensor, winners: Tensor) -> list[Tensor]:
    rank, (result,) = len(op.sizes), new_results(op, x)
    table, target = bits(table_of(as_rows(x, rank), rank, x.dtype)), as_rows(bits(result), rank)
    for place, index, found in _at_winners(as_rows(winners, rank), rank):
        store(target[place], rank, 0, keep(table.gather(0, index.long()), found))
    return [result]


@without_empty_segments
def bag_scatter_add(op: BagScatterAdd, y: Tensor, places: Tensor, winners: Tensor) -> list[Tensor]:
    rank, (result,), dtype = len(op.sizes), new_results(op, y), working_dtype(y.dtype)
    overlap = 1 if isinstance(op.placement, Segments) else op.window.outs[0]
    if overlap > 2 * LONGEST and has_float64(y.device):
        dtype = torch.float64
    target, rows = as_rows(result, rank), math.prod(op.sizes)
    is_direct = dtype == y.dtype and target.is_contiguous()
    for block in blocks(target, rank, is_whole=is_direct):
        own, values = target[block], as_rows(y, rank)[block]
        shape = rows, own.numel() // rows
        sums = own.view(shape) if is_direct else y.new_empty(shape, dtype=dtype)
        flat = on_huge_pages(sums).zero_().view(1, -1)
        columns = torch.arange(sums.shape[1], device=sums.device)
        for place, index, found in _at_winners(as_rows(winners, rank)[block], rank):
            terms = table_of(values[place], rank, dtype).view(1, -1)
            cells = torch.add(columns, index, alpha=len(columns)).view(1, -1)
            most = 1 if isinstance(op.placement, Segments) else len(index)
            add_at(flat, cells, terms, None if found is None else found.view(1, -1), most)
        if not is_direct:
            store(own, rank, 0, sums)
    return [result]
