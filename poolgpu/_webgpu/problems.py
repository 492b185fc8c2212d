"""Describes an op's work as a problem. That depends on shapes alone, and is cached."""

import functools
import math
from typing import Any, NamedTuple

import torch

from poolgpu._core.divisor import Divisor
from poolgpu._core.norms import Power
from poolgpu._core.op import Op
from poolgpu._core.order import Indices
from poolgpu._core.reducer import Reducer
from poolgpu._core.tensors import bits_of
from poolgpu._core.window import Window
from poolgpu._webgpu.axes import geometry, reads_padding_cells
from poolgpu._webgpu.tensors import Order, format_of
from poolgpu.shaders._problem import Arithmetic, Line, Operand, Problem, plain_line

Typed = tuple[tuple[str, torch.dtype], ...]
"""The name and dtype of each operand."""

_PLAIN_POWERS = (1, 2, 3, 4)
MAX_POWER = 1e30
"""Beyond this, a norm no longer depends on its power."""


class Task(NamedTuple):
    """A problem, and the form of the tensors that it gives."""

    problem: Problem
    shape: tuple[int, ...]
    order: Order


class Roles(NamedTuple):
    targets: Typed
    sources: Typed
    sides: Typed = ()
    tables: Typed = ()


class Formula(NamedTuple):
    """A reducer with the numbers that it needs. Most become uniforms, to spare compiles."""

    reducer: Reducer
    values: torch.dtype
    divisor: Divisor | None = None
    padding: int | float = 0
    """Constant padding: its bits if the reducer picks a cell, and otherwise its value."""
    p: float | None = None
    inner: Power | None = None
    outer: Power | None = None
    winners_advance: bool = True


@functools.lru_cache(maxsize=512)
def pooling(
    formula: Formula, window: Window, planes: tuple[int, ...], roles: Roles, is_transposed: bool
) -> Task:
    reducer, values = formula.reducer, format_of(formula.values)
    has_winners = reducer.is_associative and len(roles.targets) > 1
    lines, divisor = geometry(
        window,
        planes[-1] if window.channels_last else 1,
        divisor=formula.divisor or 1,
        is_numbered=has_winners or not reducer.is_associative,
        is_transposed=is_transposed,
    )
    numbers: dict[str, int | float] = {"padding": formula.padding}
    if formula.divisor is not None:
        numbers["divisor"] = float(divisor) if values.kind == "float" else int(divisor)
    p = int(formula.p) if formula.p and formula.p in _PLAIN_POWERS else None
    if formula.p and not p:
        numbers["p"] = math.copysign(min(max(abs(formula.p), 1 / MAX_POWER), MAX_POWER), formula.p)
    powers = {"inner": formula.inner, "outer": formula.outer}
    for name, power in powers.items():
        if power and power.floor is not None:
            numbers[f"{name}_power_floor"] = float(power.floor)
            powers[name] = power._replace(floor=0.0)
    empty = bits_of(reducer.empty(formula.values), formula.values) if reducer.picks_cell else 0

    sizes = window.outs
    if is_transposed:
        sizes = window.over_padded().sizes if reads_padding_cells(window) else window.sizes
    return _task(
        Arithmetic(reducer, values, empty % 2**values.bits, has_winners, p, *powers.values()),
        window,
        lines,
        (*planes, *sizes),
        roles,
        padding_mode=None if is_transposed else window.padding_mode,
        padding_value=window.padding_value,
        numbers=tuple(numbers.items()),
        winners_advance=formula.winners_advance,
    )


@functools.lru_cache(maxsize=512)
def numbering(op: Indices, planes: tuple[int, ...], roles: Roles) -> Task:
    window, sizes = op.window, op.window.sizes
    channels = planes[-1] if window.channels_last else 1
    lines = geometry(window, channels, is_numbered=True, keeps_axes=True).lines
    strides = [
        math.prod(sizes[:at] if op.numbering.column_major else sizes[at + 1 :])
        for at in range(len(sizes))
    ]
    pooled = [line._replace(keeps_places=True) for line in lines[: len(sizes)]]
    return _task(
        Arithmetic(op.reducer, format_of(torch.int32)),
        window,
        (*pooled, *lines[len(sizes) :]),
        (*planes, *window.outs),
        roles,
        padding_mode=window.padding_mode,
        numbers=tuple((f"stride{at}", n) for at, n in enumerate([*strides, 0][: len(lines)])),
    )


@functools.lru_cache(maxsize=512)
def indexing(op: Op, planes: tuple[int, ...], roles: Roles) -> Task:
    """For an op whose window is indexed."""
    (axis,) = op.window.axes
    line = Line(axis.size, axis.out, 1, 1, 1, 0, 0, axis.size, "indexed", transposed=op.transposed)
    channels = [plain_line(planes[-1])] if op.window.channels_last and planes[-1] > 1 else []
    arithmetic = Arithmetic(op.reducer, format_of(torch.int32))
    return _task(arithmetic, op.window, (line, *channels), (*planes, *op.sizes), roles)


def _task(
    arithmetic: Arithmetic,
    window: Window,
    lines: tuple[Line, ...],
    shape: tuple[int, ...],
    roles: Roles,
    **fields: Any,
) -> Task:
    """`shape` is that of the results, and `fields` are further ones of the problem."""
    planes = shape[: -len(window.axes)]
    channels = planes[-1] if window.channels_last else 1
    outer = math.prod(planes) // channels
    for role, typed in roles._asdict().items():
        fields[role] = tuple(Operand(name, format_of(dtype), name) for name, dtype in typed)
    if window.placement == "listed":
        fields["table_width"] = sum(window.outs)
    problem = Problem(arithmetic, outer, lines, planes=outer, channels=channels, **fields)
    return Task(problem, shape, Order.of(window))
