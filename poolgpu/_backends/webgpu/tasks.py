"""Describes each primitive's work as a problem. It depends on shapes alone, and is cached."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import torch

from poolgpu._backends.webgpu.geometry import geometry, reads_padding_cells
from poolgpu._backends.webgpu.runner import Task
from poolgpu._backends.webgpu.tensors import Order, format_of
from poolgpu._problem import Line, Operand, Problem, Reducer, plain_line
from poolgpu._problem.problem import Kind
from poolgpu._reducers import Divisor, Numbering, Pick, Power
from poolgpu._window import Window

Typed = tuple[tuple[str, torch.dtype], ...]
"""The name and dtype of each operand."""

_PLAIN_POWERS = (1, 2, 3, 4)
MAX_POWER = 1e30
"""Beyond this, a norm no longer depends on its power."""


class Operands(NamedTuple):
    sources: Typed
    targets: Typed
    sides: Typed = ()
    tables: Typed = ()


class Arithmetic(NamedTuple):
    """A reducer with the numbers that it needs."""

    kind: Kind
    values: torch.dtype
    pick: Pick | None = None
    divisor: Divisor = 1
    padding: int | float = 0
    """Constant padding: its bits for a choice, and its value for a sum."""
    p: float | None = None
    inner: Power | None = None
    outer: Power | None = None


def _task(
    reducer: Reducer,
    lines: tuple[Line, ...],
    planes: tuple[int, ...],
    order: Order,
    operands: Operands,
    results: tuple[int, ...],
) -> Task:
    channels = planes[-1] if order.channels_last else 1
    outer = math.prod(planes) // channels
    sources, targets, sides, tables = (
        tuple(Operand(name, format_of(dtype), name) for name, dtype in typed) for typed in operands
    )
    problem = Problem(reducer, outer, lines, sources, targets, sides, tables, outer, channels)
    return Task(problem, (*planes, *results), order)


def _powers(arithmetic: Arithmetic) -> Mapping[str, Power]:
    named = {"inner": arithmetic.inner, "outer": arithmetic.outer}
    return {name: power for name, power in named.items() if power}


def result_sizes(window: Window, is_transposed: bool) -> tuple[int, ...]:
    if not is_transposed:
        return window.outs
    if reads_padding_cells(window):
        return tuple(axis.begin + axis.size + axis.end for axis in window.axes)
    return window.sizes


@functools.lru_cache(maxsize=512)
def pooling(
    arithmetic: Arithmetic,
    window: Window,
    planes: tuple[int, ...],
    operands: Operands,
    is_transposed: bool,
) -> Task:
    kind, powers = arithmetic.kind, _powers(arithmetic)
    has_winners = kind == "select" and len(operands.targets) > 1
    lines, divisor = geometry(
        window,
        planes[-1] if window.channels_last else 1,
        divisor=arithmetic.divisor,
        is_numbered=has_winners or kind in ("put", "median"),
        is_transposed=is_transposed,
    )
    numbers: dict[str, int | float] = {"padding": arithmetic.padding}
    if kind not in ("select", "median", "put", "count"):
        numbers["divisor"] = int(divisor) if kind == "integer_sum" else float(divisor)
    is_plain_power = arithmetic.p in _PLAIN_POWERS
    if arithmetic.p is not None and not is_plain_power:
        size = min(max(abs(arithmetic.p), 1 / MAX_POWER), MAX_POWER)
        numbers["p"] = math.copysign(size, arithmetic.p)
    numbers |= {
        f"{name}_power_floor": float(p.floor) for name, p in powers.items() if p.floor is not None
    }
    baked = {name: p if p.floor is None else p._replace(floor=0.0) for name, p in powers.items()}
    reducer = Reducer(
        kind,
        format_of(arithmetic.values),
        arithmetic.pick,
        has_winners,
        int(arithmetic.p) if arithmetic.p and is_plain_power else None,
        baked.get("inner"),
        baked.get("outer"),
    )
    order = Order.of(window)
    task = _task(reducer, lines, planes, order, operands, result_sizes(window, is_transposed))
    return task._replace(
        problem=task.problem._replace(
            table_width=sum(window.outs) if window.placement == "listed" else 1,
            padding_mode=None if is_transposed else window.padding_mode,
            numbers=tuple(numbers.items()),
        )
    )


@functools.lru_cache(maxsize=512)
def numbering(window: Window, rule: Numbering, planes: tuple[int, ...], operands: Operands) -> Task:
    channels = planes[-1] if window.channels_last else 1
    lines = geometry(window, channels, is_numbered=True, keeps_axes=True).lines
    sizes = window.sizes
    strides = [
        math.prod(sizes[:at] if rule.column_major else sizes[at + 1 :]) for at in range(len(sizes))
    ]
    pooled = [line._replace(keeps_places=True) for line in lines[: len(sizes)]]
    reducer = Reducer("indices", format_of(torch.int32))
    order = Order.of(window)
    task = _task(reducer, (*pooled, *lines[len(sizes) :]), planes, order, operands, window.outs)
    return task._replace(
        problem=task.problem._replace(
            table_width=sum(window.outs) if window.placement == "listed" else 1,
            padding_mode=window.padding_mode,
            numbers=tuple((f"stride{at}", n) for at, n in enumerate([*strides, 0][: len(lines)])),
        )
    )


@functools.lru_cache(maxsize=512)
def indexing(
    kind: Kind,
    cells: int,
    places: int,
    planes: tuple[int, ...],
    channels_last: bool,
    operands: Operands,
) -> Task:
    """`places` indices into `cells` cells: `gather` reads the cells, and `invert` writes them."""
    line = Line(cells, places, 1, 1, 1, 0, 0, cells, "indexed", transposed=kind == "invert")
    channels = [plain_line(planes[-1])] if channels_last and planes[-1] > 1 else []
    reducer = Reducer(kind, format_of(torch.int32))
    return _task(
        reducer, (line, *channels), planes, Order(1, channels_last), operands, (line.writes,)
    )
