"""Runs a problem in pieces. The host only cuts operands and copies results into place."""

import functools
from typing import Protocol

import torch
from torch import Tensor

from poolgpu._engines.webgpu.chunking.indexed import fill_indexed
from poolgpu._engines.webgpu.chunking.one_window import Operands, fill_one_window
from poolgpu._engines.webgpu.chunking.pieces import Piece, cut_up
from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.tensors import FLAT, Order
from poolgpu._ops import padding
from poolgpu.shaders._planner import Plan
from poolgpu.shaders._problem import Problem


class Executor(Protocol):
    has_data: bool
    """Whether operands and results can be read, which tables always can."""

    def plan(self, problem: Problem) -> Plan: ...

    def execute(
        self, problem: Problem, plan: Plan, operands: Operands, shape: tuple[int, ...], order: Order
    ) -> list[Tensor]: ...


def needs_padded_copy(problem: Problem) -> bool:
    """Whether the host must apply constant padding itself.

    A later pass takes a row of padding for a whole window of it along the earlier-pooled axes.
    That is wrong for a window that `ceil_mode` lets overhang the padding.
    """
    if problem.padding_mode != "constant" or not problem.is_padded:
        return False
    reducer, value = problem.reducer, dict(problem.numbers).get("padding")
    if reducer.sorts:  # It may count a mask's cells in passes.
        adds_up = len(problem.sources) > 1
    else:
        adds_up = reducer.is_associative and not (
            reducer.picks_cell or (reducer.is_linear and value == 0)
        )
    if not adds_up or problem.footprint is not None:
        return False
    return any(axis.start(axis.out - 1) + axis.span > axis.high for axis in problem.axes[1:])


def run(
    executor: Executor, problem: Problem, operands: Operands, results: list[Tensor], order: Order
) -> None:
    """FillEmpty `results`, which lie densely in `order`."""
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
    if problem.reducer.name == "weighted" and problem.padding_mode == "constant":
        # Constant padding adds nothing here, and no cell value could stand for it in a copy.
        axes = tuple(axis._replace(low=0, high=axis.size) for axis in problem.axes)
        problem = problem._replace(axes=axes, padding_mode=None)
    fill = functools.partial(_fill, executor)
    if problem.axes[0].kind == "indexed":
        binding_bytes = get_device().limits.binding_bytes
        fill_indexed(fill, problem, shaped, views, binding_bytes, executor.has_data)
    else:
        fill(problem, shaped, views)


def _fill(executor: Executor, problem: Problem, operands: Operands, results: list[Tensor]) -> None:
    starts = {}
    for at, axis in enumerate(problem.axes):
        if axis.kind == "listed":
            own = operands["starts"].flatten(0, 1).narrow(1, axis.skip, axis.out)
            starts[at] = (own.amin(0).tolist(), own.amax(0).tolist())
    binding_bytes = get_device().limits.binding_bytes
    for piece in cut_up(problem, starts, binding_bytes, executor.plan):
        box = tuple(slice(extent.start, extent.stop) for extent in piece.targets)
        own_operands = _cut(problem, piece, operands, box)
        places = [result[box] for result in results]
        plan = executor.plan(piece.problem)
        if plan.fits:
            parts = executor.execute(
                piece.problem, plan, own_operands, piece.problem.target_shape, FLAT
            )
            # Popped, so that each part is freed before the next piece is made.
            for place in reversed(places):
                place.copy_(parts.pop())
        else:
            fill = functools.partial(_fill, executor)
            fill_one_window(
                fill, piece.problem, own_operands, places, binding_bytes, executor.has_data
            )


def _cut(
    problem: Problem, piece: Piece, operands: Operands, box: tuple[slice, ...]
) -> dict[str, Tensor]:
    own = {side.buffer: operands[side.buffer][box] for side in problem.sides}
    for source in problem.sources:
        tensor = operands[source.buffer]
        fill = problem.padding_value if source.name == "x" else int(source.name != "a")
        # Ranges that lie inside go first: they cost no copy, and leave less for the others.
        for dim, cells in sorted(
            enumerate(piece.sources), key=lambda d: d[1][0] < 0 or d[1].stop > tensor.shape[d[0]]
        ):
            tensor = padding.cut(tensor, dim, cells, problem.padding_mode, fill)
        own[source.buffer] = tensor
    for table in problem.tables:
        rows = operands[table.buffer][box[0], box[-1] if problem.channels > 1 else slice(1)]
        if table.name == "starts":
            extents = zip(problem.axes, piece.sources[1:], piece.targets[1:], strict=True)
            listed = [
                (axis, read if axis.transposed else written)
                for axis, read, written in extents
                if axis.kind == "listed"
            ]
            rows = torch.cat([rows.narrow(2, axis.skip + w.start, len(w)) for axis, w in listed], 2)
        own[table.buffer] = rows.flatten(0, 1)
    return own
