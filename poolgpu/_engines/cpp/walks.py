"""Binds the kernels that visit windows one by one: those at winners, and fractional pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.cpp import library, sweeps
from poolgpu._engines.cpp.layout import MOST_COPIED, Form, Layout
from poolgpu._engines.cpp.library import Kernel
from poolgpu._ops.geometry.window import Axis, Window, ceil_div
from poolgpu._ops.op import Op, OpCall, Operands, Results, Run, unpacked
from poolgpu._ops.order import (
    MAX,
    Indices,
    Numbering,
    OrderStatistic,
    WinnerScatterAdd,
    winner_dtype,
)
from poolgpu._ops.tensors import result_strides
from poolgpu._ops.terms import adding_dtype

VISIT = 0.35
"""The nanoseconds in which two cores visit a window, or gather a cell."""
LEAST_TASK, TASK = 1 << 10, 1 << 14
"""The numbers that a task should write, in a small call and in a large one."""
_MOST_HELD = 1 << 21


class PlacedMax(OrderStatistic):
    """A `Fractional` that gives the `starts` of its windows as a third result."""

    sample_dtype: torch.dtype = torch.float32

    operands = ("x", "samples")

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        return replace(self, keeps_winners=is_differentiated or bool(self.numbering)), operands

    def finish(self, run: Run, operands: Operands, results: Any) -> Results:
        if not self.keeps_winners:
            return results
        return super().finish(run, (operands[0], None, results[2]), results)

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return results[1], results[2], None


def _plan(layout: Layout, lengths: Sequence[int], op: Op, least_band: int = 1) -> list[int]:
    """`Plan` of `walk.h`, for a kernel that writes axes of these `lengths`."""
    row = math.prod(lengths[1:]) * layout.channels
    most = max(min(TASK, layout.samples * lengths[0] * row // 8), LEAST_TASK)
    bands = min(ceil_div(lengths[0] * row, most), max(lengths[0] // least_band, 1))
    band = ceil_div(lengths[0], 1 << (bands - 1).bit_length() if layout.samples < 8 else bands)
    samples = max(most // (lengths[0] * row), 1) if band == lengths[0] else 1
    return [*layout.geometry(), 3 - len(lengths), samples, band, winner_dtype(op.window).itemsize]


def _starts(layout: Layout) -> Form:
    shape = *layout.planes, sum(layout.window.outs)
    return Form(shape, result_strides(shape, 1, False), torch.int32)


def _winner_type(window: Window) -> str:
    return f"uint{8 * winner_dtype(window).itemsize}_t"


def scatter_add(
    op: WinnerScatterAdd, planes: tuple[int, ...], dtype: torch.dtype, careful: Run
) -> Kernel | None:
    layout, wide = Layout(op.window, planes), adding_dtype(op.window, dtype)
    window, first, sizes = layout.window, layout.axes[0], [axis.size for axis in layout.axes]
    # A band visits the windows that reach into it from its neighbours too.
    is_aligned = window.placement == "sliding" and first.stride == first.span and not first.begin
    least = 1 if is_aligned and first.out == 1 else (4 if layout.samples > 1 else 2) * first.span
    plan = _plan(layout, sizes, op, least)
    if wide != dtype and plan[-2] * math.prod(sizes[1:]) * layout.channels > _MOST_HELD:
        plan = _plan(layout, sizes, op)
        if math.prod(sizes[1:]) * layout.channels > _MOST_HELD:
            return None
    cells, windows, starts = layout.cells(dtype), layout.windows(dtype), _starts(layout)
    taps = layout.windows(winner_dtype(op.window))
    time = 2 * VISIT * math.prod(windows.shape) + VISIT / 8 * math.prod(cells.shape)
    macros = {"DTYPE": dtype, "SUM": wide, "WINNER": _winner_type(op.window)}
    add = library.bound("winners.cpp", plan, 4, time, **macros)

    def run(y: Tensor, winners: Tensor, listed: Tensor | None, *others: None) -> Tensor:
        y, winners, out = windows.dense(y), taps.dense(winners), cells.new()
        at = 0 if listed is None else (listed := starts.dense(listed)).data_ptr()
        add(y.data_ptr(), winners.data_ptr(), at, out.data_ptr())
        return out

    return Kernel(run, time)


def indices(
    op: Indices, planes: tuple[int, ...], dtype: torch.dtype, careful: Run
) -> Kernel | None:
    if op.numbering._replace(bits=64) != Numbering():
        return None
    layout = Layout(op.window, planes)
    taps, made, starts = layout.windows(dtype), layout.windows(torch.int64), _starts(layout)
    plan = _plan(layout, [axis.out for axis in layout.axes], op)
    time, (wanted,) = VISIT * math.prod(made.shape), op.dtypes(dtype)
    macros = {"DTYPE": torch.float32, "WINNER": _winner_type(op.window)}
    find = library.bound("winners.cpp", plan, 3, time, **macros)

    def run(winners: Tensor, listed: Tensor | None) -> Tensor:
        winners, out = taps.dense(winners), made.new()
        at = 0 if listed is None else (listed := starts.dense(listed)).data_ptr()
        find(winners.data_ptr(), at, out.data_ptr())
        return out if wanted is torch.int64 else out.to(wanted)

    return Kernel(run, time)


def _at_every_cell(
    op: PlacedMax, layout: Layout, dtype: torch.dtype, careful: Run
) -> Kernel | None:
    """The max of the window that starts at each cell, unless those would take too much memory."""
    window = op.window
    if math.prod((*layout.planes, *window.sizes)) * dtype.itemsize > 1.5 * MOST_COPIED:
        return None
    axes = tuple([Axis(a.size, a.size - a.kernel + 1, a.kernel) for a in window.axes])
    sliding = window._replace(axes=axes, placement="sliding")
    everywhere = OrderStatistic(sliding, MAX, keeps_winners=op.keeps_winners)
    return sweeps.extremes(everywhere, layout.planes, dtype, careful)


def fractional(
    op: PlacedMax, planes: tuple[int, ...], dtype: torch.dtype, careful: Run
) -> Kernel | None:
    """Where windows overlap much, it picks from the max at every cell."""
    window, layout = op.window, Layout(op.window, planes)
    if window.cells > _MOST_HELD:
        return None
    cells, values, starts = layout.cells(dtype), layout.windows(dtype), _starts(layout)
    winners, count = layout.windows(winner_dtype(window)), math.prod(values.shape)
    shape = *planes, len(window.axes)
    numbers = Form(shape, result_strides(shape, 1, False), op.sample_dtype)
    time = VISIT * count * (window.cells + 3)
    overlaps = time > VISIT * math.prod(cells.shape)
    first = _at_every_cell(op, layout, dtype, careful) if overlaps else None
    if first and (quicker := 1.5 * first.nanoseconds + 6 * VISIT * count) < time:
        picks = tuple([Axis(a.size - a.kernel + 1, a.out, 1) for a in window.axes])
        layout, time = Layout(window._replace(axes=picks), planes), quicker
    else:
        first = None
    plan = _plan(layout, window.outs, op)
    pool = library.bound("fractional.cpp", plan, 6, time, DTYPE=dtype, SAMPLE=op.sample_dtype)

    def run(x: Tensor, samples: Tensor) -> Results:
        x, *known = unpacked(first.run(x)) if first else (cells.dense(x, MOST_COPIED),)
        samples, y = numbers.dense(samples), values.new()
        if not op.keeps_winners:
            pool(x.data_ptr(), samples.data_ptr(), y.data_ptr(), 0, 0, 0)
            return y
        won, listed, earlier = winners.new(), starts.new(), known[0].data_ptr() if known else 0
        pool(
            x.data_ptr(),
            samples.data_ptr(),
            y.data_ptr(),
            won.data_ptr(),
            listed.data_ptr(),
            earlier,
        )
        return y, won, listed

    return Kernel(run, time)
