"""Runs a problem in pieces. The host only cuts operands and copies results into place."""

import math
from collections.abc import Mapping
from typing import Protocol

import torch
from torch import Tensor

from poolgpu._backends.webgpu import padding
from poolgpu._backends.webgpu.tensors import DTYPES, FLAT, Order
from poolgpu._device import get_device
from poolgpu._errors import ArgumentError
from poolgpu._plan import Piece, Plan, pieces
from poolgpu._problem import Line, Operand, Problem
from poolgpu._window import ceil_div

Operands = Mapping[str, Tensor]


class Executor(Protocol):
    def plan(self, problem: Problem) -> Plan: ...

    def execute(
        self, problem: Problem, plan: Plan, operands: Operands, shape: tuple[int, ...], order: Order
    ) -> list[Tensor]: ...


def needs_padded_copy(problem: Problem) -> bool:
    """Whether a later pass could not tell how many cells a row of constant padding stands for."""
    return (
        problem.padding_mode == "constant"
        and problem.is_padded
        and problem.reducer.kind in ("sum", "integer_sum", "count", "norm")
        and (
            problem.reducer.kind == "count"
            or dict(problem.numbers)["padding"] != 0
            or problem.reducer.kind == "norm"
        )
        and any(line.start(line.out - 1) + line.span > line.high for line in problem.lines[1:])
    )


def run(
    executor: Executor, problem: Problem, operands: Operands, results: list[Tensor], order: Order
) -> None:
    """Fill `results`, which lie densely in `order`."""
    shaped = {
        **{
            o.buffer: order.physical(operands[o.buffer]).reshape(problem.source_shape)
            for o in problem.sources
        },
        **{
            o.buffer: order.physical(operands[o.buffer]).reshape(problem.target_shape)
            for o in problem.sides
        },
        **{
            o.buffer: operands[o.buffer].reshape(problem.planes, problem.channels, -1)
            for o in problem.tables
        },
    }
    views = [order.physical(result).view(problem.target_shape) for result in results]
    fill = _fill_indexed if problem.lines[0].kind == "indexed" else _fill
    fill(executor, problem, shaped, views)


def _fill(executor: Executor, problem: Problem, operands: Operands, results: list[Tensor]) -> None:
    starts = {}
    for at, line in enumerate(problem.lines):
        if line.kind == "listed":
            own = operands["starts"].flatten(0, 1).narrow(1, line.skip, line.out)
            starts[at] = (own.amin(0).tolist(), own.amax(0).tolist())
    binding_bytes = get_device().limits.binding_bytes
    for piece in pieces(problem, starts, binding_bytes, lambda part: executor.plan(part).fits):
        box = tuple(slice(extent.start, extent.stop) for extent in piece.targets)
        own_operands = _cut(problem, piece, operands, box)
        places = [result[box] for result in results]
        plan = executor.plan(piece.problem)
        if plan.fits:
            parts = executor.execute(
                piece.problem, plan, own_operands, piece.problem.target_shape, FLAT
            )
            # Popped, so that each buffer is back in the pool before the next piece takes one.
            for place in reversed(places):
                place.copy_(parts.pop())
        else:
            _fill_huge_window(executor, piece.problem, own_operands, places)


def _constant(problem: Problem, source: Operand, dtype: torch.dtype) -> Tensor:
    """What constant padding holds in a source."""
    if source.name != "x":
        return torch.ones((), dtype=dtype)
    value = dict(problem.numbers)["padding"]
    if isinstance(value, float):
        return torch.tensor(value, dtype=dtype)
    raw = (value % 2**64).to_bytes(8, "little")[: dtype.itemsize]
    return torch.frombuffer(bytearray(raw), dtype=dtype)[0]


def _cut(
    problem: Problem, piece: Piece, operands: Operands, box: tuple[slice, ...]
) -> dict[str, Tensor]:
    own = {side.buffer: operands[side.buffer][box] for side in problem.sides}
    for source in problem.sources:
        tensor = operands[source.buffer]
        fill = (
            _constant(problem, source, tensor.dtype) if problem.padding_mode == "constant" else None
        )
        # Ranges that lie inside go first: they cost no copy, and leave less for the others.
        for dim, cells in sorted(
            enumerate(piece.sources), key=lambda d: d[1][0] < 0 or d[1].stop > tensor.shape[d[0]]
        ):
            tensor = padding.cut(tensor, dim, cells, problem.padding_mode, fill)
        own[source.buffer] = tensor
    for table in problem.tables:
        rows = operands[table.buffer][box[0], box[-1] if problem.channels > 1 else slice(1)]
        if table.name == "starts":
            extents = zip(problem.lines, piece.sources[1:], piece.targets[1:], strict=True)
            listed = [
                (line, read if line.transposed else written)
                for line, read, written in extents
                if line.kind == "listed"
            ]
            rows = torch.cat([rows.narrow(2, line.skip + w.start, len(w)) for line, w in listed], 2)
        own[table.buffer] = rows.flatten(0, 1)
    return own


def _fill_huge_window(
    executor: Executor, problem: Problem, operands: Operands, results: list[Tensor]
) -> None:
    """One window that no binding holds: reduce its cells in blocks, and then the blocks."""
    binding_bytes = get_device().limits.binding_bytes
    if problem.reducer.kind in ("median", "put") or any(line.transposed for line in problem.lines):
        raise ArgumentError(
            f"kernel_size gives windows of {problem.cells:,} cells, but a median's window, and the "
            f"windows that cover one cell, must fit in the adapter's {binding_bytes:,} bytes"
        )
    # A piece's source starts at its window's first cell, wherever that was listed.
    lines = [line._replace(begin=0) if line.kind == "listed" else line for line in problem.lines]
    taps = [line.taps(0) for line in lines]
    box = [slice(None)]
    for line, own in zip(lines, taps, strict=True):
        box.append(slice(line.start(0) + own.start * line.dilation, None, line.dilation))
    flat = {o.buffer: operands[o.buffer][tuple(box)].reshape(1, -1) for o in problem.sources}
    tables = tuple(table for table in problem.tables if table.name != "starts")
    rest = {o.buffer: operands[o.buffer].reshape(1, 1, 1) for o in tables}

    cells, block = math.prod(map(len, taps)), min(4096, binding_bytes // 64)
    blocks = ceil_div(cells, block)
    is_first = problem.sources[0].name != "carry"
    radix = int(problem.reducer.winners) if is_first else lines[0].radix
    carry = Operand("partial", problem.reducer.carry, "partial")
    partial = torch.empty(1, blocks, dtype=DTYPES[carry.format.name], device=results[0].device)
    stage = problem._replace(tables=tables, table_width=1)
    in_blocks = Line(cells, blocks, block, block, 1, 0, 0, cells, radix=radix)
    _fill(
        executor,
        stage._replace(lines=(in_blocks,), targets=(carry,), sides=()),
        flat | rest,
        [partial],
    )

    count = math.prod(len(line.share.taps(0)) for line in lines if line.share)
    stage = stage._replace(
        lines=(Line(blocks, 1, blocks, 1, 1, 0, 0, blocks, radix=radix * block),),
        sources=(Operand("carry", carry.format, "carry"),),
        numbers=tuple((name, n * count if name == "divisor" else n) for name, n in problem.numbers),
    )
    rest |= {side.buffer: operands[side.buffer].reshape(1, 1) for side in problem.sides}
    _fill(executor, stage, {"carry": partial} | rest, [result.view(1, 1) for result in results])
    if is_first and len(results) > 1 and not results[1].is_meta:
        _renumber(results[1], lines, taps)


def _renumber(winner: Tensor, lines: list[Line], taps: list[range]) -> None:
    """Count a winner among all of its window's taps, not among those that land on cells."""
    modulus = 256**winner.dtype.itemsize
    place, number = int(winner) % modulus, 0
    if place != modulus - 1:
        for line, own in zip(reversed(lines), reversed(taps), strict=True):
            place, tap = divmod(place, len(own))
            number += own[tap] * line.radix
        winner.copy_(torch.tensor(number))


def _fill_indexed(
    executor: Executor, problem: Problem, operands: Operands, results: list[Tensor]
) -> None:
    """Indices may point anywhere, so each stretch of targets meets each stretch of sources."""
    (result,), (source,), line = results, problem.sources, problem.lines[0]
    most = get_device().limits.binding_bytes // 8
    length = most if max(line.reads, line.writes) <= most // problem.channels else max(1, most // 8)
    prior = Operand("prior", problem.targets[0].format, "prior")
    for written in range(0, line.writes, length):
        place = result[:, written : written + length]
        own = {
            side.buffer: operands[side.buffer][:, written : written + length]
            for side in problem.sides
        }
        for read in range(0, line.reads, length):
            own[source.buffer] = operands[source.buffer][:, read : read + length]
            counts = (own[source.buffer].shape[1], place.shape[1])
            if line.transposed:
                part = line._replace(size=counts[1], out=counts[0], begin=written, skip=read)
            else:
                part = line._replace(size=counts[0], out=counts[1], begin=read)
            stage = problem.with_line(0, part)
            if read:
                if not _names_any(own["index"], part):
                    continue
                stage, own["prior"] = stage._replace(sides=(*problem.sides, prior)), place
            _fill(executor, stage, own, [place])


def _names_any(index: Tensor, line: Line) -> bool:
    """Whether an index names a cell of `line`. Pooling's indices name few stretches each."""
    return index.is_meta or bool(((index >= line.begin) & (index < line.begin + line.size)).any())
