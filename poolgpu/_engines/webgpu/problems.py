"""Describes an op's work as a `Problem`. That needs only shapes and dtypes, so it is cached."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.webgpu.axes import lower_axes, reads_padding_cells, tap_axes
from poolgpu._engines.webgpu.tensors import Lowered, Order, format_of
from poolgpu._ops.divisor import Divisor
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.norms import MAX_POWER, Power
from poolgpu._ops.op import Op
from poolgpu._ops.order import Indices
from poolgpu._ops.ranks import Rank
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.tensors import bits_of
from poolgpu.shaders._problem import Arithmetic, Array, Operand, PassAxis, Problem, plain_axis

Typed = tuple[tuple[str, torch.dtype], ...]
"""The name and dtype of each operand."""

_MULTIPLIED_POWERS = (1, 2, 3, 4)
"""These are compiled into the shader as products. Any other `p` is a uniform."""


class OperandTypes(NamedTuple):
    """The operands in each of a `Problem`'s roles."""

    targets: Typed
    sources: Typed
    sides: Typed = ()
    tables: Typed = ()

    def fields(self) -> dict[str, Any]:
        """The `Problem`'s fields of the same names."""
        return {
            role: tuple(Operand(name, format_of(dtype), name) for name, dtype in typed)
            for role, typed in self._asdict().items()
        }


class ReducerArgs(NamedTuple):
    """A reducer with the numbers that it needs. Most become uniforms, to spare compiles."""

    reducer: Reducer
    values: torch.dtype
    divisor: Divisor | None = None
    padding: int | float = 0
    """Constant padding: its bits if the reducer picks a cell, and otherwise its value."""
    p: float | None = None
    """None if the exponent is a tensor. `Arithmetic` and `Problem` explain the next four."""
    inner: Power | None = None
    outer: Power | None = None
    winners_advance: bool = True
    rank: Rank | None = None
    numbers: tuple[tuple[str, int | float], ...] = ()
    """Further uniforms."""


def unsigned_bits(value: float, dtype: torch.dtype) -> int:
    return bits_of(value, dtype) % 256**dtype.itemsize


def arithmetic_of(reducer: Reducer, dtype: torch.dtype, has_winners: bool = False) -> Arithmetic:
    empty = unsigned_bits(reducer.empty(dtype), dtype) if reducer.picks_cell else 0
    return Arithmetic(reducer, format_of(dtype), empty, has_winners)


@functools.lru_cache(maxsize=512)
def pooling(
    args: ReducerArgs,
    window: Window,
    planes: tuple[int, ...],
    roles: OperandTypes,
    is_transposed: bool,
) -> Lowered:
    """For an op that reduces each window, or for its transpose."""
    reducer = args.reducer
    has_winners = reducer.is_associative and "winners" in dict(roles.targets)
    has_indices = has_winners or not reducer.is_associative or window.footprint is not None
    pass_axes, divisor = lower_axes(window, has_indices, args.divisor or 1, is_transposed)
    numbers: dict[str, int | float] = {"padding": args.padding, **dict(args.numbers)}
    if args.divisor is not None:
        numbers["divisor"] = float(divisor) if args.values.is_floating_point else int(divisor)
    p = int(args.p) if args.p and args.p in _MULTIPLIED_POWERS else None
    if args.p and not p:
        numbers["p"] = math.copysign(min(max(abs(args.p), 1 / MAX_POWER), MAX_POWER), args.p)
    powers = {"inner": args.inner, "outer": args.outer}
    for name, power in powers.items():
        if power and power.floor is not None:
            numbers[f"{name}_power_floor"] = float(power.floor)
            powers[name] = power._replace(floor=0.0)
    arithmetic = arithmetic_of(reducer, args.values, has_winners)._replace(
        p=p, inner=powers["inner"], outer=powers["outer"], rank=args.rank
    )

    sizes = window.outs
    if is_transposed:
        sizes = window.over_padded().sizes if reads_padding_cells(window) else window.sizes
    return _lowered(
        arithmetic,
        window,
        pass_axes,
        (*planes, *sizes),
        roles,
        padding_mode=None if is_transposed else window.padding_mode,
        padding_value=window.padding_value,
        numbers=tuple(numbers.items()),
        winners_advance=args.winners_advance,
        # A winner's cell does not depend on which other taps count.
        footprint=None if reducer.name == "put" else window.footprint,
    )


@functools.lru_cache(maxsize=512)
def numbering(op: Indices, planes: tuple[int, ...], roles: OperandTypes) -> Lowered:
    """For turning winners into indices."""
    window, sizes = op.window, op.window.sizes
    axes = tuple(axis._replace(holds_indices=True) for axis in tap_axes(window, has_indices=True))
    strides = [
        math.prod(sizes[:at] if op.numbering.column_major else sizes[at + 1 :])
        for at in range(len(sizes))
    ]
    strides += [0] * (window.channels_last and planes[-1] > 1)
    numbers = tuple((f"stride{at}", stride) for at, stride in enumerate(strides))
    shape, mode = (*planes, *window.outs), window.padding_mode
    arithmetic = Arithmetic(op.reducer, format_of(torch.int32))
    return _lowered(arithmetic, window, axes, shape, roles, padding_mode=mode, numbers=numbers)


@functools.lru_cache(maxsize=512)
def indexing(op: Op, planes: tuple[int, ...], roles: OperandTypes) -> Lowered:
    """For `Invert` and `Gather`, whose one axis is indexed."""
    (axis,) = op.window.axes
    pass_axis = PassAxis(
        axis.size, axis.out, 1, 1, 1, 0, 0, axis.size, "indexed", transposed=op.transposed
    )
    arithmetic = Arithmetic(op.reducer, format_of(torch.int32))
    return _lowered(arithmetic, op.window, (pass_axis,), (*planes, *op.sizes), roles)


def copying(view: Tensor, cells: int, target: Array) -> Problem:
    """Copies `view`, of a buffer that holds so many `cells`, into `target` in row-major order."""
    dims: list[tuple[int, int]] = []  # sizes and strides, merged wherever they can be
    for size, stride in zip(view.shape, view.stride(), strict=True):
        if dims and dims[-1][1] == size * stride:
            dims[-1] = (dims[-1][0] * size, stride)
        elif size > 1:
            dims.append((size, stride))
    numbers = [("offset", int(view.storage_offset()))]
    for at, (size, stride) in enumerate(dims):
        numbers += [(f"size{at}", size), (f"stride{at}", stride)]
    return Problem(
        Arithmetic(Reducer("copy", is_associative=False), format_of(torch.int32)),
        target.rows,
        (plain_axis(target.width),),
        sources=(),
        targets=(Operand("y", target.format, "y"),),
        tables=(Operand("x", format_of(view.dtype), "x"),),
        table_width=cells,
        numbers=tuple(numbers),
    )


def _lowered(
    arithmetic: Arithmetic,
    window: Window,
    pass_axes: tuple[PassAxis, ...],
    shape: tuple[int, ...],
    roles: OperandTypes,
    **fields: Any,
) -> Lowered:
    """Adds an axis for innermost channels. `shape` is the results', and `fields` the problem's."""
    planes = shape[: -len(window.axes)]
    channels = planes[-1] if window.channels_last else 1
    outer = math.prod(planes) // channels
    fields |= roles.fields() | {"is_adaptive": window.placement == "adaptive"}
    if window.placement == "listed":
        fields["table_width"] = sum(window.outs)
    axes = (*pass_axes, plain_axis(channels)) if channels > 1 else pass_axes
    problem = Problem(arithmetic, outer, axes, planes=outer, channels=channels, **fields)
    return Lowered(problem, shape, Order(len(window.axes), window.channels_last))
