"""Chooses the *tiles*: neighbouring windows whose cells are sorted once for them all."""

import functools
import math
from typing import NamedTuple

from poolgpu._engines.triton.frame import WIDE, power_of_two
from poolgpu._ops.geometry import footprint
from poolgpu._ops.geometry.tiles import Lines, lines_of
from poolgpu._ops.geometry.window import Window, ceil_div

WORD = 32
"""The cells that one word of bits stands for."""
_MOST_BINS, _MOST_SHARED = 256, 1 << 22
"""Between them they limit a tile's table to 256 MiB."""
_FEWEST_WINDOWS = 16
"""Fewer threads would take longer to search a tile than a GPU takes to sort each window."""
# About the instructions to sort a cell, to test it for one bin, to count a run, and to try a cell.
_SORT, _MARK, _COUNT, _TRY = 400, 5, 14, 8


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


def _sharing(window: Window, times: int) -> Tiling:
    """Tiles whose sides are about so many `times` the kernel's."""
    lines, sides = [], []
    for at, line in enumerate(lines_of(window.axes)):
        least, pair = WORD if at == run_axis(window) else 1, line._replace(windows=2)
        windows = (max(times * power_of_two(line.kernel), least) - line.kernel) // pair.step + 1
        windows = min(windows, ceil_div(line.out, pair.classes)) if pair.step < line.kernel else 1
        lines.append(line._replace(windows=windows))
        sides.append(max(power_of_two(lines[-1].extent), least))
    bins = min(1 << (math.prod(sides).bit_length() - 1) // 2, _MOST_BINS)
    return Tiling(tuple(lines), tuple(sides), bins)


def _cost(window: Window, tiling: Tiling) -> float:
    cells, bins = tiling.cells, tiling.bins
    each = cells * (_SORT + bins * _MARK)
    if bins:
        runs = window.cells // window.kernel[run_axis(window)]
        if window.footprint is not None:
            runs = footprint.run_count(window.footprint, window.kernel)
        each += tiling.windows * (runs * (bins.bit_length() + 1) * _COUNT + cells // bins * _TRY)
    return each * math.prod([line.tiles for line in tiling.lines])


@functools.lru_cache(maxsize=512)
def tiling_for(window: Window) -> Tiling | None:
    """For a trimmed window. None if it is too large."""
    alone = Tiling(lines_of(window.axes), window.kernel)
    shared = [_sharing(window, times) for times in (1, 2, 4, 8)]
    shared = [each for each in shared if each.windows >= _FEWEST_WINDOWS]
    fitting = [each for each in shared if each.cells <= _MOST_SHARED]
    if window.cells >= WIDE or (shared and not fitting):
        return None
    return min([alone, *fitting], key=functools.partial(_cost, window))
