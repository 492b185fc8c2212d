"""One window that no binding holds: its cells are reduced in blocks, and then the blocks."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from poolgpu._core.window import ceil_div
from poolgpu._errors import ArgumentError
from poolgpu._webgpu.tensors import DTYPES
from poolgpu.shaders._problem import Line, Operand, Problem

Operands = Mapping[str, Tensor]
Fill = Callable[[Problem, Operands, list[Tensor]], None]
"""Writes the results of a problem of any size."""

_BLOCK = 4096
_NO_TAPS = Line(size=1, out=1, kernel=1, stride=1, dilation=1, begin=1, low=0, high=1)


def fill_one_window(
    fill: Fill,
    problem: Problem,
    operands: Operands,
    results: list[Tensor],
    binding_bytes: int,
    has_data: bool,
) -> None:
    """`problem` has one result."""
    _check_divisible(problem, binding_bytes)
    lines = [_placed(line, operands) for line in problem.lines]
    taps = [line.taps(0) for line in lines]
    cells = math.prod(map(len, taps))
    box = (slice(None), *(_cells(line) if cells else slice(1) for line in lines))
    tables = tuple(table for table in problem.tables if table.name != "starts")
    flat = {o.buffer: operands[o.buffer][box].reshape(1, -1) for o in problem.sources}
    rest = {o.buffer: operands[o.buffer].reshape(1, 1, 1) for o in tables}
    sides = {o.buffer: operands[o.buffer].reshape(1, 1) for o in problem.sides}
    problem = problem._replace(tables=tables, table_width=1)
    places = [result.view(1, 1) for result in results]
    if not cells:
        fill(problem._replace(lines=(_NO_TAPS,)), flat | rest | sides, places)
        return

    block = min(_BLOCK, binding_bytes // 64)
    blocks = ceil_div(cells, block)
    is_first = problem.sources[0].name != "carry"
    radix = int(problem.arithmetic.winners) if is_first else lines[0].radix
    carry = Operand("partial", problem.arithmetic.carry, "partial")
    partial = torch.empty(1, blocks, dtype=DTYPES[carry.format.name], device=results[0].device)
    in_blocks = Line(cells, blocks, block, block, 1, 0, 0, cells, radix=radix)
    fill(problem._replace(lines=(in_blocks,), targets=(carry,), sides=()), flat | rest, [partial])

    count = math.prod(len(line.share.taps(0)) for line in lines if line.share)
    of_blocks = problem._replace(
        lines=(Line(blocks, 1, blocks, 1, 1, 0, 0, blocks, radix=radix * block),),
        sources=(Operand("carry", carry.format, "carry"),),
        numbers=tuple((name, n * count if name == "divisor" else n) for name, n in problem.numbers),
    )
    fill(of_blocks, {"carry": partial} | rest | sides, places)
    if is_first and len(results) > 1 and has_data:
        _renumber(results[1], lines, taps)


def _check_divisible(problem: Problem, binding_bytes: int) -> None:
    limit = f"must fit in one of the adapter's bindings, of {binding_bytes:,} bytes"
    if problem.reducer.name == "median":
        raise ArgumentError(
            f"kernel_size gives windows that span {math.prod(problem.source_shape):,} cells, but a "
            f"median's window {limit}"
        )
    if any(line.transposed for line in problem.lines):
        raise ArgumentError(
            f"kernel_size or output_size lets {math.prod(problem.source_shape):,} windows cover "
            f"one cell, but for a gradient their values {limit}"
        )


def _placed(line: Line, operands: Operands) -> Line:
    """A listed line's one window as a sliding one. The source may start before it."""
    if line.kind != "listed":
        return line
    return line._replace(kind="sliding", begin=line.begin - int(operands["starts"][0, line.skip]))


def _cells(line: Line) -> slice:
    start, taps = line.start(0), line.taps(0)
    return slice(
        start + taps.start * line.dilation, start + taps.stop * line.dilation, line.dilation
    )


def _renumber(winner: Tensor, lines: list[Line], taps: list[range]) -> None:
    """Count a winner among all of its window's taps, not among those that land on cells."""
    modulus = 256**winner.dtype.itemsize
    place, number = int(winner) % modulus, 0
    if place != modulus - 1:
        for line, own in zip(reversed(lines), reversed(taps), strict=True):
            place, tap = divmod(place, len(own))
            number += own[tap] * line.radix
        winner.copy_(torch.tensor(number, device="cpu"))
