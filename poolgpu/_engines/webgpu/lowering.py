"""Lowers each `Op` to problems: says which tensor the shaders read under which name.

`Problem` explains the four roles that a tensor can have: target, source, side and table.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from poolgpu._engines.webgpu import problems
from poolgpu._engines.webgpu.axes import reads_padding_cells
from poolgpu._engines.webgpu.problems import OperandTypes, ReducerArgs, Typed, unsigned_bits
from poolgpu._engines.webgpu.tensors import DTYPES, Lowered, Tensors, halves_of
from poolgpu._ops import padding
from poolgpu._ops.divisor import Divisor, common_divisor, divisors
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry.tiles import check_footprint
from poolgpu._ops.geometry.window import Axis, Window, indexed_window, whole_axis
from poolgpu._ops.norms import MAX_POWER, Norm, Weighted, checked_exponent
from poolgpu._ops.order import (
    ABS_MIN,
    Indices,
    Numbering,
    OrderStatistic,
    WinnerGather,
    WinnerScatterAdd,
    winner_dtype,
)
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.smooth import Gradient, Smooth, Tangent, Variance
from poolgpu._ops.sums import COUNT, Reduce, Sum
from poolgpu._ops.tensors import new_result, result_strides, rounded, working_dtype
from poolgpu._ops.unpooling import Gather, Invert
from poolgpu._platform.pages import on_huge_pages

Named = Mapping[str, Tensor | None]
"""Tensors under the names that shaders know them by. Any that is None is left out."""
_NONE: Named = {}

VARIANCE_GRADIENT = Reducer("variance_gradient", state_values=4)
VARIANCE_TANGENT = Reducer("variance_tangent", state_values=4)


class Solver(Protocol):
    """The two methods of the `Runner` that lowerings call."""

    def solve(self, lowered: Lowered, operands: Tensors) -> list[Tensor]: ...

    def contiguous(self, view: Tensor) -> Tensor: ...


def reduce(op: Reduce, solver: Solver, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    window, (dtype,) = op.window, op.dtypes(x.dtype)
    mask = _for_each_cell(mask, x, window)
    divisor, counts = _divisor(solver, op.divisor, window, x, mask)
    sources, sides = {"x": x, "mask": mask}, {"counts": counts}
    if op.transposed:
        sources, sides = {"x": x, "counts": counts}, {"mask": mask}
    value = 0.0 if op.transposed else _padding_number(window, dtype)
    args = ReducerArgs(op.reducer, dtype, divisor, value)
    return _pool(solver, args, window, {"y": dtype}, sources, sides, transposed=op.transposed)


def _divisor(
    solver: Solver, divisor: Divisor, window: Window, x: Tensor, mask: Tensor | None
) -> tuple[Divisor, Tensor | None]:
    """Splits `divisor` into what shaders can derive from the axes and a count for each window."""
    if mask is not None and divisor == "real":
        counting = ReducerArgs(COUNT, torch.int32)
        return 1, _pool(solver, counting, window, {"y": torch.int32}, {"mask": mask})[0]
    # Truncation needs the whole divisor at once, and a footprint's has no factor for each axis.
    if not isinstance(divisor, str) or (x.is_floating_point() and window.footprint is None):
        return divisor, None
    if (common := common_divisor(window, divisor)) is not None:
        return common, None
    dtype = torch.int32 if x.is_floating_point() else torch.int64
    counts = divisors(window, "real" if divisor == "real" else "padded", dtype, torch.device("cpu"))
    return divisor if divisor == "overhang" else 1, counts.expand(*_planes(x, window), *window.outs)


def order_statistic(
    op: OrderStatistic, solver: Solver, x: Tensor, mask: Tensor | None, starts: Tensor | None
) -> list[Tensor]:
    window = op.window
    if op.reducer.sorts:
        check_footprint(window, x.shape)
    args = ReducerArgs(
        op.reducer, x.dtype, padding=unsigned_bits(window.padding_value, x.dtype), rank=op.own_rank
    )
    # Between passes, only its winner tells an empty window from one that holds a 0.
    dtypes = (x.dtype, winner_dtype(window)) if op.reducer is ABS_MIN else op.dtypes(x.dtype)
    targets = dict(zip(("y", "winners", "upper_winners", "weight"), dtypes, strict=False))
    sources = {"x": x, "mask": _for_each_cell(mask, x, window)}
    results = _pool(solver, args, window, targets, sources, tables=_starts(starts))
    return results if op.keeps_winners else results[:1]


def min_count_mask(op: MinCountMask, solver: Solver, kept: Tensor) -> list[Tensor]:
    args = ReducerArgs(op.reducer, torch.int32, numbers=(("least", op.least),))
    return _pool(solver, args, op.window, {"y": torch.bool}, {"mask": kept})


def fill_empty(op: FillEmpty, solver: Solver, x: Tensor, mask: Tensor) -> list[Tensor]:
    args = ReducerArgs(op.reducer, torch.int32, padding=unsigned_bits(op.value, x.dtype))
    sources = {"x": x, "mask": _for_each_cell(mask, x, op.window)}
    return _pool(solver, args, op.window, {"y": x.dtype}, sources)


def _smooth_args(op: Smooth, dtype: torch.dtype) -> ReducerArgs:
    numbers = (("correction", float(op.correction)),) if isinstance(op, Variance) else ()
    return ReducerArgs(op.reducer, dtype, None, _padding_number(op.window, dtype), numbers=numbers)


def smooth(op: Smooth, solver: Solver, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    sources = {"x": x, "mask": _for_each_cell(mask, x, op.window)}
    return _pool(solver, _smooth_args(op, x.dtype), op.window, {"y": x.dtype}, sources)


def _seeds(
    solver: Solver, op: Smooth, name: str, dtype: torch.dtype, cells: Named, grad: Tensor | None
) -> Named:
    """Each window's *seed*: the few numbers from which its derivative by any cell follows.

    Seeds include the factor `grad`, if that is given.
    """
    carry = problems.arithmetic_of(op.reducer, dtype).carry
    targets = {own: DTYPES[half.name] for own, half in halves_of("seed", carry).items()}
    seeds = _pool(solver, _smooth_args(op, dtype), op.window, targets, cells, {"grad": grad})
    return dict(zip(halves_of(name, carry), seeds, strict=True))


def gradient(
    op: Gradient, solver: Solver, grad: Tensor, x: Tensor, mask: Tensor | None
) -> list[Tensor]:
    """Each cell combines the seeds of its windows, which it reads as partial results."""
    window, cells = op.window, {"x": x, "mask": _for_each_cell(mask, x, op.window)}
    reducer = VARIANCE_GRADIENT if isinstance(op.of, Variance) else op.of.reducer
    args = ReducerArgs(reducer, x.dtype)
    seeds = _seeds(solver, op.of, "carry", x.dtype, cells, grad)
    return _pool(solver, args, window, {"y": x.dtype}, seeds, cells, transposed=True)


def tangent(op: Tangent, solver: Solver, a: Tensor, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    """Reduces the input's tangent `a` over each window, and finishes with the window's seed."""
    window, cells = op.window, {"x": x, "mask": _for_each_cell(mask, x, op.window)}
    reducer = VARIANCE_TANGENT if isinstance(op.of, Variance) else op.of.reducer
    args = ReducerArgs(reducer, x.dtype, padding=_padding_number(window, x.dtype))
    seeds = _seeds(solver, op.of, "slopes", x.dtype, cells, None)
    return _pool(solver, args, window, {"y": x.dtype}, {"a": a, **cells}, seeds)


def winner_gather(
    op: WinnerGather, solver: Solver, x: Tensor, winners: Tensor, starts: Tensor | None
) -> list[Tensor]:
    window, rank = op.window, len(op.window.axes)
    (index,) = indices(Indices(window, Numbering(32)), solver, winners, starts)
    flat = indexed_window(math.prod(window.sizes), math.prod(window.outs), window.channels_last)
    (cells,) = indexed(Gather(flat), solver, x.flatten(-rank), index.flatten(-rank))
    strides = result_strides(winners.shape, rank, window.channels_last)
    return [cells.set_(cells.untyped_storage(), 0, winners.shape, strides)]


def winner_scatter_add(
    op: WinnerScatterAdd, solver: Solver, y: Tensor, winners: Tensor, starts: Tensor | None
) -> list[Tensor]:
    args = ReducerArgs(op.reducer, y.dtype, winners_advance=op.winners_advance)
    sources, tables = {"x": y, "winners": winners}, _starts(starts)
    return _pool(solver, args, op.window, {"y": y.dtype}, sources, tables=tables, transposed=True)


def indices(op: Indices, solver: Solver, winners: Tensor, starts: Tensor | None) -> list[Tensor]:
    planes, tables = _planes(winners, op.window), dict(_starts(starts))
    if op.numbering.whole_tensor:
        numbers = torch.arange(math.prod(planes), dtype=torch.int32, device="cpu")
        tables["offsets"] = numbers[:, None] * math.prod(op.window.sizes)
    roles, given = roles_of({"y": op.dtypes(winners.dtype)[0]}, _NONE, {"winners": winners}, tables)
    return solver.solve(problems.numbering(op, planes, roles), given)


def norm(
    op: Norm, solver: Solver, x: Tensor, mask: Tensor | None, exponent: Tensor | None
) -> list[Tensor]:
    window, p = op.window, op.p if exponent is None else None
    mask, tables = _for_each_cell(mask, x, window), _exponents(op, exponent, x)
    divisor, counts = _divisor(solver, op.divisor, window, x, mask)
    args = ReducerArgs(op.reducer, x.dtype, divisor, _padding_number(window, x.dtype), p, op.power)
    targets = {"y": op.dtypes(x.dtype)[0]}
    return _pool(solver, args, window, targets, {"x": x, "mask": mask}, {"counts": counts}, tables)


def weighted(
    op: Weighted,
    solver: Solver,
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    exponent: Tensor | None,
    a: Tensor | None,
) -> list[Tensor]:
    window, p = op.window, op.p if exponent is None else None
    mask, tables = _for_each_cell(mask, x, window), _exponents(op, exponent, x)
    inner, outer = (op.of_output, op.of_input) if op.transposed else (op.of_input, op.of_output)
    divisor, counts = _divisor(solver, op.divisor, window, x, mask)
    args = ReducerArgs(op.reducer, x.dtype, divisor, 0.0, p, inner, outer)
    sources, sides = {"base": x, "x": a, "mask": mask}, {"factor": y, "counts": counts}
    if op.transposed:
        sources, sides = {"base": y, "x": a, "counts": counts}, {"factor": x, "mask": mask}
    return _pool(solver, args, window, {"y": op.dtype}, sources, sides, tables, op.transposed)


def indexed(op: Invert | Gather, solver: Solver, *operands: Tensor) -> list[Tensor]:
    """The first operand is the source. A gather's index is a side, read once for each result."""
    (dtype,), planes = op.dtypes(operands[0].dtype), _planes(operands[0], op.window)
    named = ({name: operand} for name, operand in zip(op.operands, operands, strict=True))
    roles, given = roles_of({"y": dtype}, *named)
    return solver.solve(problems.indexing(op, planes, roles), given)


def _pool(
    solver: Solver,
    args: ReducerArgs,
    window: Window,
    targets: Mapping[str, torch.dtype],
    sources: Named,
    sides: Named = _NONE,
    tables: Named = _NONE,
    transposed: bool = False,
) -> list[Tensor]:
    """Solves one problem over `window`. A transpose goes from the windows to the cells."""
    # Where padding repeats cells, a transpose fills the padded shape, and then folds it in.
    dtype = targets["y"] if transposed and reads_padding_cells(window) else None
    if dtype is not None:
        targets = {"y": working_dtype(dtype)}
        sides = {name: padding.pad(x, window) for name, x in sides.items() if x is not None}
    roles, given = roles_of(targets, sources, sides, tables)
    planes = _planes(next(iter(given.values())), window)
    results = solver.solve(problems.pooling(args, window, planes, roles, transposed), given)
    if dtype is None:
        return results
    cells = padding.fold(results[0], window, partial(_sum_of_rows, solver))
    return [on_huge_pages(new_result(cells, window, window.sizes, dtype)).copy_(cells)]


def _sum_of_rows(solver: Solver, rows: Tensor) -> Tensor:
    flat = rows.flatten(1)
    window = Window((whole_axis(len(flat)), Axis(flat.shape[1], flat.shape[1], 1)))
    return reduce(Sum(window), solver, flat, None)[0].view(rows.shape[1:])


def roles_of(
    targets: Mapping[str, torch.dtype], sources: Named, sides: Named = _NONE, tables: Named = _NONE
) -> tuple[OperandTypes, dict[str, Tensor]]:
    """The dtypes of the tensors that are not None, and those tensors by name."""
    given: dict[str, Tensor] = {}
    typed: list[Typed] = [(), (), ()]
    for at, named in enumerate((sources, sides, tables)):
        for name, tensor in named.items():
            if tensor is not None:
                given[name] = tensor
                # A mask of any dtype becomes bool as it is copied in.
                typed[at] += ((name, torch.bool if name == "mask" else tensor.dtype),)
    return OperandTypes(tuple(targets.items()), *typed), given


def _planes(tensor: Tensor, window: Window) -> tuple[int, ...]:
    return tuple(tensor.shape[: -len(window.axes)])


def _for_each_cell(mask: Tensor | None, like: Tensor, window: Window) -> Tensor | None:
    return None if mask is None else mask.expand(*_planes(like, window), *window.sizes)


def _starts(starts: Tensor | None) -> Named:
    return _NONE if starts is None else {"starts": starts.reshape(-1, starts.shape[-1])}


def _exponents(op: Norm | Weighted, exponent: Tensor | None, x: Tensor) -> Named:
    exponent = checked_exponent(op, exponent, x.dtype)
    if exponent is None:
        return _NONE
    bounded = exponent.to(working_dtype(x.dtype)).clamp(-MAX_POWER, MAX_POWER)
    return {"exponent": bounded.expand(_planes(x, op.window)).reshape(-1, 1)}


def _padding_number(window: Window, dtype: torch.dtype) -> int | float:
    """The padding value, rounded to `dtype` as a padded copy would hold it."""
    if not dtype.is_floating_point:
        return unsigned_bits(window.padding_value, dtype)
    value = window.padding_value
    return float(rounded(value, dtype)) if value else float(value)
