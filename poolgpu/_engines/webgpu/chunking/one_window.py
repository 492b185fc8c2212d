"""One window that no binding holds: its cells are reduced in blocks, and then the blocks."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.tensors import DTYPES, Tensors, halves_of
from poolgpu._errors import TooLargeError
from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import Operand, PassAxis, Problem

Fill = Callable[[Problem, Tensors, list[Tensor]], None]
"""Writes the results of a problem of any size."""

_BLOCK = 4096
_NO_TAPS = PassAxis(size=1, out=1, kernel=1, stride=1, dilation=1, begin=1, low=0, high=1)


def fill_one_window(fill: Fill, problem: Problem, operands: Tensors, results: list[Tensor]) -> None:
    """`problem` has one window. It may be the blocks of another, if they too exceed a binding."""
    binding_bytes = get_device().limits.binding_bytes
    _check_divisible(problem, binding_bytes)
    axes = [_as_sliding(axis, operands) for axis in problem.axes]
    taps = [axis.taps(0) for axis in axes]
    cells = math.prod(map(len, taps))
    box = (slice(None), *(_cells(axis) if cells else slice(1) for axis in axes))
    tables = tuple(table for table in problem.tables if table.name != "starts")
    flat = {o.buffer: operands[o.buffer][box].reshape(1, -1) for o in problem.sources}
    rest = {o.buffer: operands[o.buffer].reshape(1, 1, 1) for o in tables}
    sides = {o.buffer: operands[o.buffer].reshape(1, 1) for o in problem.sides}
    problem = problem._replace(tables=tables, table_width=1)
    places = [result.view(1, 1) for result in results]
    if not cells:
        fill(problem._replace(axes=(_NO_TAPS,)), flat | rest | sides, places)
        return

    block = min(_BLOCK, binding_bytes // 64)
    blocks = ceil_div(cells, block)
    is_first = problem.sources[0].name != "carry"
    index_stride = int(problem.arithmetic.winners) if is_first else axes[0].index_stride
    targets, sources = (
        tuple(Operand(n, half, n) for n, half in halves_of(name, problem.arithmetic.carry).items())
        for name in ("partial", "carry")
    )
    partials = {
        o.buffer: results[0].new_empty(1, blocks, dtype=DTYPES[o.format.name]) for o in sources
    }
    in_blocks = PassAxis(cells, blocks, block, block, 1, 0, 0, cells, index_stride=index_stride)
    of_cells = problem._replace(axes=(in_blocks,), targets=targets, sides=())
    fill(of_cells, flat | rest, [*partials.values()])

    count = math.prod(len(axis.divisor_axis.taps(0)) for axis in axes if axis.divisor_axis)
    of_blocks = problem._replace(
        axes=(PassAxis(blocks, 1, blocks, 1, 1, 0, 0, blocks, index_stride=index_stride * block),),
        sources=sources,
        numbers=tuple((name, n * count if name == "divisor" else n) for name, n in problem.numbers),
    )
    fill(of_blocks, partials | rest | sides, places)
    if is_first and problem.arithmetic.winners and not results[1].is_meta:
        _renumber(results[1], axes, taps)


def _check_divisible(problem: Problem, binding_bytes: int) -> None:
    """Refuses a window whose cells cannot be reduced block by block."""
    limit = f"must fit in one of the adapter's bindings, of {binding_bytes:,} bytes"
    if problem.reducer.sorts or problem.footprint or any(axis.is_binomial for axis in problem.axes):
        kind = "footprint" if problem.footprint else "blur"
        raise TooLargeError(
            f"kernel_size gives windows that span {math.prod(problem.source_shape):,} cells, but a "
            f"{problem.reducer.name if problem.reducer.sorts else kind}'s window {limit}"
        )
    if any(axis.transposed for axis in problem.axes):
        raise TooLargeError(
            f"kernel_size or output_size lets {math.prod(problem.source_shape):,} windows cover "
            f"one cell, but for a gradient their values {limit}"
        )


def _as_sliding(axis: PassAxis, operands: Tensors) -> PassAxis:
    """A listed axis's one window as a sliding one. The source may start before it."""
    if axis.kind != "listed":
        return axis
    return axis._replace(kind="sliding", begin=axis.begin - int(operands["starts"][0, axis.skip]))


def _cells(axis: PassAxis) -> slice:
    start, taps = axis.start(0), axis.taps(0)
    return slice(
        start + taps.start * axis.dilation, start + taps.stop * axis.dilation, axis.dilation
    )


def _renumber(winner: Tensor, axes: list[PassAxis], taps: list[range]) -> None:
    """Numbers a winner among all its window's taps. The blocks held only those on real cells."""
    modulus = 256**winner.dtype.itemsize
    place, number = int(winner) % modulus, 0
    if place != modulus - 1:  # That marks an empty window.
        for axis, own in zip(reversed(axes), reversed(taps), strict=True):
            place, tap = divmod(place, len(own))
            number += own[tap] * axis.index_stride
        winner.copy_(torch.tensor(number, device="cpu"))
