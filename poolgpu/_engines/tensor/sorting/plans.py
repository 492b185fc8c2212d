"""Chooses how many windows share a sort. Times are a CPU's nanoseconds."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

from poolgpu._ops.geometry.footprint import run_count
from poolgpu._ops.geometry.tiles import Line, Lines, lines_of
from poolgpu._ops.geometry.window import Axis, Window, ceil_div

STEPS = 8
"""The largest tensor of one step in a search is so many times smaller than the sorted tiles."""

_SORTED_CELL = 16
"""Gathering and sorting one cell of a tile."""
_TESTED_CELL = 1.8
"""Testing one cell of a bin for lying in one window."""
_CELL_BYTES = 48
_MOST_BYTES = 24 << 20
_MOST_WINDOWS = 2.5
"""A tile exceeds both `_MOST_BYTES` and so many windows' bytes only if none is smaller."""


class Plan(NamedTuple):
    nanoseconds: float
    """For one plane."""
    lines: Lines
    bin: int = 0
    """The sorted cells in each of a tile's `Bins`, if it has any."""

    @property
    def nbytes(self) -> int:
        """For one tile."""
        cells = math.prod(line.extent + line.windows // 2 for line in self.lines)
        # Without bins, a search holds many numbers for each window.
        searched = 0 if self.bin else 2 * math.prod(line.windows for line in self.lines)
        return _CELL_BYTES * (cells + searched)


@lru_cache(maxsize=256)
def plan_for(window: Window, is_mode: bool) -> Plan:
    window = window.trimmed()
    alone = tuple(map(partial(_clipped, window), window.axes, lines_of(window.axes)))
    plans = [_priced(window, alone, is_mode)]
    roomy = _MOST_WINDOWS * _CELL_BYTES * sizes_of(alone)[0]
    for share in 0.125, 0.25, 0.5, 1, 1.5, 2, 4:
        pairs = zip(alone, window.kernel, strict=True)
        lines = tuple([_widened(line, share) if line.kernel == k else line for line, k in pairs])
        plan = _priced(window, lines, is_mode)
        if len(plans) > 1 and plan.nbytes > max(_MOST_BYTES // (1 if plan.bin else 2), roomy):
            break
        if lines != alone:
            plans.append(plan)
    return min(plans)


def _clipped(window: Window, axis: Axis, line: Line) -> Line:
    """A kernel may dwarf its input. A tile then has just the taps of one window that can land."""
    low, high = window.real_cells(axis)
    width = ceil_div(high - low, axis.dilation)
    return line._replace(kernel=width) if window.is_box and axis.kernel > 4 * width else line


def _widened(line: Line, share: float) -> Line:
    """With tiles that are about that `share` longer than a window, and end together."""
    several = line._replace(windows=2)
    count = ceil_div(line.out, several.classes)
    windows = min(int(share * line.kernel / several.step) + 1, count)
    if several.step >= line.kernel:
        return line
    return line._replace(windows=ceil_div(count, ceil_div(count, windows)))


def _priced(window: Window, lines: Lines, is_mode: bool) -> Plan:
    cells, windows = sizes_of(lines)
    tiles, sort = math.prod(line.tiles for line in lines), _SORTED_CELL * cells + 15 * windows
    if windows == 1:
        return Plan(tiles * sort, lines)
    summing = summing_time(window, lines)
    if is_mode:  # Class labels repeat a few values, and other data hardly any.
        return Plan(tiles * (sort + 10 * cells + min(cells / 2, 32) * summing), lines)
    if not (size := bin_size(window, lines)):
        return Plan(tiles * (sort + math.log2(cells) * 3 * (cells + windows)), lines)
    return Plan(
        tiles * (sort + most_real(window, cells) / size * summing + size * _TESTED_CELL * windows),
        lines,
        size,
    )


def sizes_of(lines: Lines) -> tuple[int, int]:
    """The cells and the windows of a tile."""
    return math.prod(line.extent for line in lines), math.prod(line.windows for line in lines)


def most_real(window: Window, cells: int) -> int:
    """How many of a tile's `cells` can count. A window may dwarf its input."""
    return cells if window.padding_mode else min(cells, math.prod(window.sizes))


def summing_time(window: Window, lines: Lines) -> float:
    """One window sum over a tile, on integers of one byte or two."""
    cells, windows = sizes_of(lines)
    runs = 0 if window.is_box else run_count(window.footprint, window.kernel)
    passes = 2 + max(math.log2(window.cells), 3 * runs)
    return 0.035 * (1 + (window.taps > 255)) * (passes * (cells + windows) / 2 + 2 * windows)


def bin_size(window: Window, lines: Lines) -> int:
    """The sorted cells in each of a tile's `Bins`, or 0 if a `Wavelet` can search it."""
    if window.is_box and sum(line.kernel > 1 for line in lines) == 1:
        return 0
    cells, windows = sizes_of(lines)
    size = math.sqrt(
        most_real(window, cells) * summing_time(window, lines) / (_TESTED_CELL * windows)
    )
    return max(8, round(size / 8) * 8)
