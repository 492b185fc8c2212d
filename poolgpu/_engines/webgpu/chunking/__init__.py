"""Runs a problem that is too large for the adapter in *pieces*, which are smaller problems.

The host only cuts the operands and copies the results into place.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._engines.webgpu.chunking.indexed import fill_indexed
from poolgpu._engines.webgpu.chunking.one_window import fill_one_window
from poolgpu._engines.webgpu.chunking.pieces import Piece, cut_up
from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.planning import plan_for
from poolgpu._engines.webgpu.tensors import FLAT, Lowered, Tensors, new_results
from poolgpu._ops import padding
from poolgpu.shaders._planner import Plan
from poolgpu.shaders._problem import Problem

Execute = Callable[[Lowered, Plan, Tensors], list[Tensor]]
"""`Runner.execute`."""


def needs_padded_copy(problem: Problem) -> bool:
    """Whether the host must apply constant padding itself, as it does for each piece.

    Where axes are pooled one after another, a later pass assumes that a padding cell stands for a
    full window of padding along the axes already pooled. That adds too much to a sum if `ceil_mode`
    lets the window overhang the padding.
    """
    if problem.padding_mode != "constant" or not problem.is_padded:
        return False
    reducer, value = problem.reducer, dict(problem.numbers).get("padding")
    if reducer.sorts:  # With a mask, it counts the kept cells by a sum.
        adds_up = len(problem.sources) > 1
    else:
        adds_up = reducer.is_associative and not (
            reducer.picks_cell or (reducer.is_linear and value == 0)
        )
    if not adds_up or problem.footprint is not None:
        return False
    return any(axis.start(axis.out - 1) + axis.span > axis.high for axis in problem.axes[1:])


def run(execute: Execute, lowered: Lowered, operands: Tensors) -> list[Tensor]:
    """The problem's targets. They are meta tensors if the first operand is one."""
    problem, _, order = lowered
    results = new_results(lowered, "meta" if next(iter(operands.values())).is_meta else "cpu")
    shapes = {o.buffer: problem.source_shape for o in problem.sources}
    shapes |= {o.buffer: problem.target_shape for o in problem.sides}
    shaped = {name: order.physical(operands[name]).reshape(shape) for name, shape in shapes.items()}
    for table in problem.tables:
        shaped[table.buffer] = operands[table.buffer].reshape(problem.planes, problem.channels, -1)
    views = [order.physical(result).view(problem.target_shape) for result in results]
    if problem.reducer.name == "weighted" and problem.padding_mode == "constant":
        # Constant padding adds nothing here, and no cell value could stand for it in a copy.
        axes = tuple(axis._replace(low=0, high=axis.size) for axis in problem.axes)
        problem = problem._replace(axes=axes, padding_mode=None)
    if problem.axes[0].kind == "indexed":
        fill_indexed(functools.partial(_fill, execute), problem, shaped, views)
    else:
        _fill(execute, problem, shaped, views)
    return results


def _fill(execute: Execute, problem: Problem, operands: Tensors, results: list[Tensor]) -> None:
    starts = {}
    for at, axis in enumerate(problem.axes):
        if axis.kind == "listed":
            listed = operands["starts"].flatten(0, 1).narrow(1, axis.skip, axis.out)
            starts[at] = (listed.amin(0).tolist(), listed.amax(0).tolist())
    for piece in cut_up(problem, starts, get_device().limits.binding_bytes, plan_for):
        box = tuple(slice(extent.start, extent.stop) for extent in piece.targets)
        own = _cut(problem, piece, operands, box)
        places = [result[box] for result in results]
        plan = plan_for(piece.problem)
        if plan.fits:
            made = execute(Lowered(piece.problem, piece.problem.target_shape, FLAT), plan, own)
            # Popped, so that each is freed before the next piece is made.
            for place in reversed(places):
                place.copy_(made.pop())
        else:
            fill_one_window(functools.partial(_fill, execute), piece.problem, own, places)


def _cut(
    problem: Problem, piece: Piece, operands: Tensors, box: tuple[slice, ...]
) -> dict[str, Tensor]:
    """The operands of the piece, whose targets are that `box` of the problem's."""
    own = {side.buffer: operands[side.buffer][box] for side in problem.sides}
    for source in problem.sources:
        tensor = operands[source.buffer]
        # Constant padding is a real cell, so a mask gets 1. A tangent, `a`, gets 0.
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
