"""Lowers the ops over bags (`_ops/bags/lists.py`), in pieces where they exceed a binding.

The host lists the entries and copies rows, and shaders do all arithmetic on cells. A long bag is
reduced in *levels*: first in short bags, and then their partial results.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.lowering import Solver, indexed, reduce, roles_of
from poolgpu._engines.webgpu.planning import plan_for
from poolgpu._engines.webgpu.problems import arithmetic_of, unsigned_bits
from poolgpu._engines.webgpu.tensors import DTYPES, FLAT, Lowered, Tensors, halves_of
from poolgpu._errors import TooLargeError
from poolgpu._ops.bags.boxes import SampledBins
from poolgpu._ops.bags.lists import Bags, as_rows, row_views, rows_at
from poolgpu._ops.bags.ops import BagGather, BagOp, BagScatterAdd, BagSum
from poolgpu._ops.bags.parts import Compute, in_tiles, without_empty_segments
from poolgpu._ops.geometry.window import Window, ceil_div, indexed_window, whole_axis
from poolgpu._ops.smooth import Variance
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import bits, bounds
from poolgpu._ops.unpooling import Gather
from poolgpu._platform.pages import on_huge_pages
from poolgpu.shaders._problem import Arithmetic, PassAxis, Problem, plain_axis
from poolgpu.shaders._threads import MAX_CHAIN

PIECE_BYTES = 16 << 20
"""The most of a source that the host gathers for one piece, which bounds the memory."""
_SHORTEST_ROW_BYTES = 64
"""Rows are not cut shorter than this while there are bags to divide instead."""


class _Level(NamedTuple):
    """What all the pieces of one level of bags have in common."""

    solver: Solver
    arithmetic: Arithmetic
    targets: Mapping[str, torch.dtype]
    fill: int
    """The bits of an empty bag's result."""
    correction: float


def _tables(bags: Bags) -> dict[str, Tensor]:
    """Each field of `bags` as a table of one row. A problem's tables all have one width."""
    given = {name: each for name, each in bags._asdict().items() if each is not None}
    width = max(map(len, given.values()))
    pad = torch.nn.functional.pad
    return {name: pad(each, (0, width - len(each)))[None] for name, each in given.items()}


def _solve(level: _Level, sources: Tensors, rank: int, bags: Bags) -> list[Tensor]:
    """The rows of each target, of shape `(bags, *planes)`. `sources` are as `as_rows` gives."""
    solver, like, tables = level.solver, next(iter(sources.values())), _tables(bags)
    planes, entries = like.shape[rank:], max(len(bags.rows), 1)
    width, step = math.prod(planes), math.prod(like.shape[1:rank])
    row_bytes = width * max(each.itemsize for each in sources.values())
    longest = max(int(bags.offsets.diff().max()), 1)
    fields = roles_of(level.targets, sources, tables=tables)[0].fields()
    arithmetic, listed = level.arithmetic, tables["rows"].numel()

    def fitting(rows: int, first_row: int | None) -> Lowered | None:
        """For sources that hold the rows from `first_row` on, or else one row for each entry."""
        axes = PassAxis(rows, bags.size, longest, 1, 1, 0, 0, rows, "indexed"), plain_axis(width)
        numbers = (
            ("divisor", 1.0 if arithmetic.values.kind == "float" else 1),
            ("fill", level.fill),
            ("correction", level.correction),
            ("padding", 0),
            ("first_row", first_row or 0),
            ("is_gathered", int(first_row is None)),
        )
        problem = Problem(arithmetic, 1, axes, table_width=listed, numbers=numbers, **fields)
        return Lowered(problem, (bags.size, *planes), FLAT) if plan_for(problem).fits else None

    # Send the range of the first axis that the bags read. If they read little of it, or it does
    # not fit, gather their rows on the host.
    low, high = bounds(bags.rows) if len(bags.rows) else (0, 0)
    start, stop = low // step, high // step + 1
    rows = (stop - start) * step
    is_sparse = 8 * entries < rows and not like.is_meta
    if not is_sparse and (lowered := fitting(rows, start * step)):
        return solver.solve(lowered, {n: x[start:stop] for n, x in sources.items()} | tables)
    if entries * row_bytes <= PIECE_BYTES and (lowered := fitting(entries, None)):
        index = tables["rows"][0, :entries].to(like.device)
        given = {name: _gathered(each, rank, index) for name, each in sources.items()}
        return solver.solve(lowered, given | tables)

    # Neither fits, so halve the planes, which always halves the source, or else the bags.
    most = get_device().limits.binding_bytes
    is_too_wide = rows * _SHORTEST_ROW_BYTES <= most < rows * row_bytes and not is_sparse
    if width > 1 and (bags.size == 1 or is_too_wide):
        dim = planes.index(max(planes))
        halves = zip(*[each.chunk(2, rank + dim) for each in sources.values()], strict=True)
        named = [dict(zip(sources, half, strict=True)) for half in halves]
        return _joined([_solve(level, half, rank, bags) for half in named], dim + 1)
    if bags.size == 1:
        raise TooLargeError(f"the adapter's limits are too low for a window of {entries} cells")
    ends = (0, bags.size // 2), (bags.size // 2, bags.size)
    return _joined([_solve(level, sources, rank, bags.part(*pair)) for pair in ends], 0)


def _gathered(cells: Tensor, rank: int, rows: Tensor) -> Tensor:
    words = cells if cells.is_complex() else bits(cells)  # The widest partial results are complex.
    return rows_at(words, rank, rows).view(cells.dtype)


def _joined(parts: Sequence[Sequence[Tensor]], dim: int) -> list[Tensor]:
    return [torch.cat(halves, dim) for halves in zip(*parts, strict=True)]


def _pieces(op: BagOp, x: Tensor, places: Tensor) -> Iterator[Bags]:
    """The op's bags. If no binding holds the result, a few at a time, to bound the memory."""
    count, row_bytes = math.prod(op.sizes), math.prod(x.shape[: -len(op.sizes)]) * x.itemsize
    is_whole = count * row_bytes <= get_device().limits.binding_bytes
    # Each piece may send the whole input, so none is smaller than that.
    most = count if is_whole else ceil_div(max(PIECE_BYTES, x.nbytes), row_bytes)
    for bags in op.bags(places, x.dtype):
        for start in range(0, bags.size, most):
            yield bags.part(start, min(start + most, bags.size))


def _reduced(
    solver: Solver, op: BagOp, x: Tensor, places: Tensor, *winners: Tensor
) -> list[Tensor]:
    operands, rank = dict(zip(("x", "winners"), (x, *winners), strict=False)), len(op.sizes)
    dtypes = op.dtypes(x.dtype)
    arithmetic = arithmetic_of(op.reducer, dtypes[0], has_winners=len(dtypes) > 1)
    if op.reducer.picks_cell and isinstance(op.placement, SampledBins):
        arithmetic = arithmetic._replace(is_weighted=True)
    targets = dict(zip(("y", "winners"), dtypes, strict=False))
    correction = float(op.correction) if isinstance(op, Variance) else 0.0
    last = _Level(solver, arithmetic, targets, unsigned_bits(op.fill, dtypes[0]), correction)
    partials, carries = (halves_of(name, arithmetic.carry) for name in ("partial", "carry"))
    earlier = last._replace(targets={name: DTYPES[half.name] for name, half in partials.items()})
    # A bag of one plane must fit a binding, with 16 bytes for a partial result.
    longest = max(min(MAX_CHAIN, get_device().limits.binding_bytes // 16), 2)

    results: list[Tensor] = []
    first = 0
    for bags in _pieces(op, x, places):
        if isinstance(op, BagScatterAdd):
            # Each bag is one cell's, and an entry counts only where that cell is the winner. So in
            # place of a weight, each entry carries the cell's number.
            bags = bags._replace(weights=torch.repeat_interleave(bags.offsets.diff()) + first)
        sources, row_rank = {name: as_rows(each, rank) for name, each in operands.items()}, rank
        *levels, top = bags.levels(longest)
        for each in levels:
            states = _solve(earlier, sources, row_rank, each)
            sources, row_rank = dict(zip(carries, states, strict=True)), 1
        made = _solve(last, sources, row_rank, top)
        if bags.size == math.prod(op.sizes):
            pairs = zip(made, op.new_results(torch.empty_like(x, device="meta")), strict=True)
            return [_laid_out(solver, rows, form, rank) for rows, form in pairs]
        results = results or [on_huge_pages(each) for each in op.new_results(x)]
        for result, rows in zip(results, made, strict=True):
            for view, some in row_views(as_rows(result, rank), rank, first, rows):
                view.copy_(some)
        first += bags.size
    return results


def _laid_out(solver: Solver, rows: Tensor, form: Tensor, rank: int) -> Tensor:
    """All the `rows` of a result, with the shape and the strides of the meta tensor `form`."""
    wanted = as_rows(form, rank)
    if not wanted.is_contiguous():
        dims = sorted(range(wanted.dim()), key=wanted.stride, reverse=True)
        rows = solver.contiguous(rows.view(wanted.shape).permute(dims))
    return rows.set_(rows.untyped_storage(), 0, form.shape, form.stride())


def _sum(solver: Solver, op: BagSum, x: Tensor, places: Tensor) -> list[Tensor]:
    def compute(op: BagSum, x: Tensor) -> Tensor:
        return _reduced(solver, op, x, places)[0]

    # A dry run has no values, and the runner of a resident tensor has ruled out an overflow.
    return [compute(op, x) if x.is_meta else op.without_overflow(compute, x, places, True)]


def _at_winners(
    solver: Solver, op: BagGather, x: Tensor, places: Tensor, winners: Tensor
) -> list[Tensor]:
    rank, (result,) = len(op.sizes), op.new_results(x)
    flat = indexed_window(math.prod(op.window.sizes), math.prod(op.sizes), False)
    (cells,) = indexed(Gather(flat), solver, x.flatten(-rank), winners.flatten(-rank))
    return [result.copy_(cells.view(result.shape))]


def over_bags(
    op: BagOp, solver: Solver, x: Tensor, places: Tensor, *winners: Tensor
) -> list[Tensor]:
    def add(a: Tensor, b: Tensor) -> Tensor:
        (total,) = reduce(Sum(Window((whole_axis(2),))), solver, torch.stack([a, b], -1), None)
        return total[..., 0]

    places = op.placement.example(places, op.window) if places.is_meta else places.cpu()
    own: dict[type, Compute] = {BagSum: _sum, BagGather: _at_winners}
    compute = in_tiles(partial(own.get(type(op), _reduced), solver), add)
    return without_empty_segments(compute)(op, x, places, *winners)
