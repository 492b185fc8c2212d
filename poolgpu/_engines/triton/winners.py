"""Max and min, and the ops that read and write at winners."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._engines.triton import axes
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import Divider, Frame, Tiles, divider
from poolgpu._engines.triton.launch import planned
from poolgpu._engines.triton.reducers.extremes import Extreme
from poolgpu._engines.triton.reducers.sums import WonSum
from poolgpu._engines.triton.traversals import plan, runs
from poolgpu._engines.triton.traversals.passes import MOST_UNROLLED
from poolgpu._ops.op import Op
from poolgpu._ops.order import Indices, OrderStatistic, WinnerGather, WinnerScatterAdd
from poolgpu._ops.tensors import working_dtype

Lines = tuple[axes.Line, ...]


@planned
def extreme(op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: None) -> list[Tensor]:
    cells, picks, results = op.window.trimmed().cells, op.reducer, op.new_results(x)
    # A team's taps pass between kernels only for the few parts of a huge window.
    is_narrow = cells < 2**15 and not plan.is_one_gather(plan.with_trimmed_axes(op.window), False)
    taps = torch.int32 if not is_narrow else torch.int16 if cells > 127 else torch.int8
    reducer = Extreme(
        working_dtype(x.dtype),
        x.dtype,
        taps,
        picks.prefers_least,
        picks.is_absolute,
        op.keeps_winners,
    )
    plan.reduce(reducer, op.window, plan.named(op.window, x=x, mask=mask), results)
    return results


def _at_winners(op: Op, kernel: Callable, tensors: dict[str, Tensor], *arguments: object) -> None:
    window = plan.with_trimmed_axes(op.window)
    lines = tuple([axes.line_of(window, axis) for axis in window.axes])
    frame = Frame(tensors, len(lines), window.channels_last, 1, axes.reach_of(window))
    frame.launch(kernel, window.outs, lines, tuple(map(divider, window.kernel[1:])), *arguments)


def read_winners(tiles: Tiles, lines: Lines, kernel: tuple[Divider, ...]) -> None:
    site = tiles.site()
    site.write("result", runs.won_cell(site, lines, kernel).read("x", as_bits=True), as_bits=True)


@planned
def gather(op: WinnerGather, x: Tensor, winners: Tensor, starts: None) -> list[Tensor]:
    (result,) = op.new_results(x)
    _at_winners(op, read_winners, {"x": x, "winners": winners, "result": result})
    return [result]


def number_winners(
    tiles: Tiles, lines: Lines, kernel: tuple[Divider, ...], strides: tuple[Number, ...]
) -> None:
    site = tiles.site()
    cell = runs.won_cell(site, lines, kernel)
    index = sum(at * stride for at, stride in zip(cell.cells, strides, strict=True))
    if "first" in site.views:
        index = index + site.offset("first")
    site.write("result", tl.where(cell.is_real, index, -1))


@planned
def indices(op: Indices, winners: Tensor, starts: None) -> list[Tensor]:
    sizes, (result,) = op.window.sizes, op.new_results(winners)
    tensors = {"winners": winners, "result": result}
    if op.numbering.whole_tensor:  # It is never read. Its offsets are each plane's first index.
        cells = winners.new_empty(*winners.shape[: -len(sizes)], math.prod(sizes))
        tensors["first"] = cells[..., 0]
    is_reversed = op.numbering.column_major
    strides = [
        math.prod(sizes[:at] if is_reversed else sizes[at + 1 :]) for at in range(len(sizes))
    ]
    _at_winners(op, number_winners, tensors, tuple(map(Given, strides)))
    return [result]


def scatter_add(op: WinnerScatterAdd, x: Tensor, winners: Tensor, starts: None) -> list[Tensor]:
    if op.winners_advance or _is_gathered(op):
        return _scatter_add(op, x, winners)
    (result,) = op.new_results(x)
    runs.add_sorted(plan.with_trimmed_axes(op.window), x, winners, result)
    return [result]


def _is_gathered(op: WinnerScatterAdd) -> bool:
    """Whether each cell asks the windows that cover it."""
    window = plan.with_trimmed_axes(op.window)
    if op.winners_advance or window.footprint is not None:
        return plan.is_one_gather(window, True)
    return math.prod([plan.overlap(window, axis) for axis in window.axes]) <= MOST_UNROLLED


@planned
def _scatter_add(op: WinnerScatterAdd, x: Tensor, winners: Tensor) -> list[Tensor]:
    (result,) = op.new_results(x)
    if _is_gathered(op):
        operands = {"x": x, "winners": winners}
        plan.reduce(WonSum(working_dtype(x.dtype)), op.window, operands, [result], True, True)
    else:
        runs.add_advancing(plan.with_trimmed_axes(op.window), x, winners, result)
    return [result]
