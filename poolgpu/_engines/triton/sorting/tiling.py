"""Chooses the *tiles*: neighbouring windows whose cells are sorted once for them all."""

import functools
import math
from typing import NamedTuple

from poolgpu._engines.triton.frame import WIDE, power_of_two
from poolgpu._ops.geometry import footprint
from poolgpu._ops.geometry.tiles import Lines, lines_of
from poolgpu._ops.geometry.window import Window, ceil_div
from poolgpu._ops.networks import MAX_TAPS

WORD = 32
"""The cells that one word of bits stands for."""
_MOST_BINS, _MOST_SHARED = 256, 1 << 22
"""Between them they limit a tile's table to 256 MiB."""
_FEWEST_WINDOWS = 16
"""Fewer threads would take longer to search a tile than a GPU takes to sort each window."""
# About the instructions to sort a cell, to test it for one bin, to count a run, and to try a cell.
_SORT, _MARK, _COUNT, _TRY = 400, 7, 17, 10
_LAUNCH = 1 << 27
"""About the instructions that a large GPU runs while the host launches the table's kernel."""


class Tiling(NamedTuple):
    lines: Lines
    sides: tuple[int, ...]
    """Those of a tile's array of keys. If windows share it, they are powers of two."""
    bins: int = 0
    """A power of two, or 0 where each window is a tile."""

    @property
    def cells(self) -> int:
        return math.prod(self.sides)

    @property
    def windows(self) -> int:
        return math.prod([line.windows for line in self.lines])


def run_axis(window: Window) -> int:
    """The last axis that has several taps."""
    return max(at for at, kernel in enumerate(window.kernel) if kernel > 1)


def run_count(window: Window) -> int:
    if window.footprint is None:
        return window.cells // window.kernel[run_axis(window)]
    return footprint.run_count(window.footprint, window.kernel)


def _sharing(window: Window, times: int, fewer: int) -> Tiling:
    """Tiles of about so many `times` the kernel's sides, with `sqrt(cells) / fewer` bins."""
    lines, sides = [], []
    for at, line in enumerate(lines_of(window.axes)):
        least, pair = WORD if at == run_axis(window) else 1, line._replace(windows=2)
        most = (max(times * power_of_two(line.kernel), least) - line.kernel) // pair.step + 1
        count = ceil_div(line.out, pair.classes) if pair.step < line.kernel else 1
        lines.append(line._replace(windows=ceil_div(count, ceil_div(count, most))))
        sides.append(max(power_of_two(lines[-1].extent), least))
    bins = min(1 << (math.prod(sides).bit_length() - 1) // 2, _MOST_BINS) // fewer
    return Tiling(tuple(lines), tuple(sides), bins)


def _cost(window: Window, planes: int, tiling: Tiling) -> float:
    cells, bins = tiling.cells, tiling.bins
    each = cells * (_SORT + bins * _MARK)
    if bins:
        counting = run_count(window) * (bins.bit_length() + 1) * _COUNT
        each += tiling.windows * (counting + cells // bins * _TRY)
    return each * planes * math.prod([line.tiles for line in tiling.lines]) + bool(bins) * _LAUNCH


@functools.lru_cache(maxsize=512)
def tiling_for(window: Window, planes: int = 1) -> Tiling | None:
    """For a trimmed window. None if it is too large."""
    alone = Tiling(lines_of(window.axes), window.kernel)
    shared = [_sharing(window, times, fewer) for times in (1, 2, 4, 8) for fewer in (1, 2)]
    shared = [each for each in shared if each.windows >= _FEWEST_WINDOWS]
    fitting = [each for each in shared if each.cells <= _MOST_SHARED]
    if window.cells >= WIDE or (shared and not fitting and window.taps > MAX_TAPS):
        return None
    return min([alone, *fitting], key=functools.partial(_cost, window, planes))
