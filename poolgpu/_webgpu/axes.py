"""Turns a window into a problem's lines."""

import math
from fractions import Fraction
from typing import NamedTuple

from poolgpu._core.divisor import Divisor, counted_cells
from poolgpu._core.window import Axis, Window
from poolgpu.shaders._problem import Line, plain_line


class Geometry(NamedTuple):
    lines: tuple[Line, ...]
    divisor: Fraction
    """The part of the divisor that is the same for every window. The lines' shares are the rest."""


def _line(axis: Axis, window: Window, cells: tuple[int, int], skip: int = 0) -> Line:
    """`cells` are the start and the end of those that count."""
    low, high = cells
    if window.placement == "adaptive":
        line = Line(axis.size, axis.out, axis.kernel, 1, 1, 0, low, high, "adaptive")
        return line._replace(whole_size=axis.size, whole_out=axis.out)
    if window.placement == "listed":
        return Line(axis.size, axis.out, axis.kernel, 1, 1, 0, low, high, "listed", skip=skip)
    stride = axis.stride if axis.out > 1 else 1
    dilation = axis.dilation if axis.kernel > 1 else 1
    return Line(axis.size, axis.out, axis.kernel, stride, dilation, axis.begin, low, high)


def _constant_count(line: Line) -> int | None:
    first, last = len(line.taps(0)), len(line.taps(line.out - 1))
    if line.kind == "adaptive":
        return None if line.size % line.out else first
    return max(first, 1) if line.out == 1 or first == last == line.kernel else None


def _as_sliding(line: Line) -> Line:
    """An adaptive line whose windows tile it, as the sliding line that it is."""
    if line.kind != "adaptive" or line.size % line.out:
        return line
    kernel = line.size // line.out
    return Line(line.size, line.out, kernel, kernel if line.out > 1 else 1, 1, 0, 0, line.size)


def _merged(lines: list[Line]) -> list[Line]:
    """Neighbouring axes that are pooled whole, as one. Winners keep their numbers."""
    merged: list[Line] = []
    for line in lines:
        if merged and merged[-1].is_whole and line.is_whole:
            size = merged.pop().size * line.size
            line = line._replace(size=size, kernel=size, high=size)
        merged.append(line)
    return [line for line in merged if not (line.is_plain and line.size == 1)] or merged[-1:]


def _transposed(line: Line, over_padding: bool) -> Line:
    if over_padding:
        line = line._replace(size=line.high - line.low, begin=line.begin + line.low)
    line = line._replace(low=0, high=line.size)
    return line if line.is_plain else line._replace(transposed=True, divides_source=True)


def reads_padding_cells(window: Window) -> bool:
    """Whether the padding repeats cells, so that a transpose first runs over the padded input."""
    return window.padding_mode in ("reflect", "replicate", "circular") and any(
        axis.begin or axis.end for axis in window.axes
    )


def geometry(
    window: Window,
    channels: int,
    *,
    divisor: Divisor = 1,
    is_numbered: bool = False,
    is_transposed: bool = False,
    keeps_axes: bool = False,
) -> Geometry:
    """`is_numbered` gives the taps their winner numbers; `keeps_axes` merges and drops no axis."""
    trimmed, lines = window.trimmed(), []
    for at, axis in enumerate(trimmed.axes):
        line = _line(axis, trimmed, trimmed.real_cells(axis), sum(window.outs[:at]))
        radix = math.prod(later.kernel for later in trimmed.axes[at + 1 :])
        lines.append(line._replace(radix=radix) if is_numbered else _as_sliding(line))

    common = Fraction(divisor if isinstance(divisor, int) else 1, 1)
    if isinstance(divisor, str):
        common /= window.cells if divisor == "overhang" else 1
        for at, axis in enumerate(window.axes):
            share = _line(axis, window, counted_cells(window, axis, divisor))
            count = _constant_count(share)
            common *= count or 1
            lines[at] = lines[at]._replace(share=None if count else share)

    lines = lines if keeps_axes else _merged(lines)
    if is_transposed:
        lines = [_transposed(line, reads_padding_cells(window)) for line in lines]
    return Geometry((*lines, *[plain_line(channels)] * (channels > 1)), common)
