"""*Tiles* of neighbouring windows, whose cells are sorted once for them all.

A window's quantile or mode then follows from which of the sorted cells it holds.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from poolgpu._errors import ArgumentError
from poolgpu._ops.geometry import footprint
from poolgpu._ops.geometry.window import Window, ceil_div

_MOST_TIMES = 32
_FREE_IN_PLANE, _FREE_IN_ALL = 1 << 16, 1 << 22
"""A footprint of up to so many cells is cheap to sort for one plane, or for all of them."""


def check_footprint(window: Window, shape: Sequence[int]) -> None:
    """Refuses a footprint that dwarfs an input of this `shape`, since tiles hold all its cells."""
    if window.footprint is None:
        return
    planes = math.prod(shape[: -len(window.axes)])
    most = max(_FREE_IN_PLANE, _MOST_TIMES * math.prod(window.sizes), _FREE_IN_ALL // planes)
    if window.cells > most:
        raise ArgumentError(
            f"footprint has {window.cells:,} cells, but a median, a quantile or a mode of an input "
            f"of shape {tuple(shape)} takes at most {most:,}"
        )


class Line(NamedTuple):
    """One axis of the tiles. The cells of a tile lie `dilation` apart.

    Windows share cells only if their numbers differ by a multiple of `classes`. So window `t` of
    the tile of class `r` in row `b` is number `(b * windows + t) * classes + r` of the axis's
    `out`.
    """

    out: int
    kernel: int
    stride: int
    dilation: int
    windows: int = 1

    @property
    def classes(self) -> int:
        return self.dilation // math.gcd(self.stride, self.dilation) if self.windows > 1 else 1

    @property
    def step(self) -> int:
        """The cells of a tile from one of its windows to the next."""
        return self.stride * self.classes // self.dilation if self.windows > 1 else 1

    @property
    def extent(self) -> int:
        """The cells of a tile."""
        return (self.windows - 1) * self.step + self.kernel

    @property
    def rows(self) -> int:
        return ceil_div(self.out, self.windows * self.classes)

    @property
    def tiles(self) -> int:
        return self.rows * self.classes


Lines = tuple[Line, ...]


def lines_of(axes: Sequence[Any]) -> Lines:
    """Tiles of one window each, along sliding `axes`."""
    return tuple([Line(axis.out, axis.kernel, axis.stride, axis.dilation) for axis in axes])


def pitches_of(sizes: Sequence[int]) -> list[int]:
    """The row-major strides of an array."""
    return [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]


class Frame(NamedTuple):
    """The offsets that a tile's cell may have from a *block*: some of the tile's windows."""

    lines: Lines
    block: tuple[int, ...]

    @property
    def margins(self) -> list[int]:
        """How far the last block starts from the first, and so the most negative offset."""
        pairs = zip(self.lines, self.block, strict=True)
        return [(line.windows - size) * line.step for line, size in pairs]

    @property
    def sizes(self) -> list[int]:
        return [line.extent + margin for line, margin in zip(self.lines, self.margins, strict=True)]

    @property
    def zero(self) -> int:
        """The place of the offset 0 among all offsets, in row-major order."""
        pairs = zip(self.margins, pitches_of(self.sizes), strict=True)
        return sum(margin * pitch for margin, pitch in pairs)


@functools.lru_cache(maxsize=8)
def members(frame: Frame, text: str | None) -> np.ndarray:
    """For each offset, a bit for each of the block's windows that holds the cell there.

    `text` is the footprint, if there is one.
    """
    count, kernel = math.prod(frame.block), tuple([line.kernel for line in frame.lines])
    table: Any = np.zeros(frame.sizes, np.uint32 if count > 1 else np.uint8)
    taps = np.ones((), table.dtype) if text is None else footprint.grid(text, kernel)
    for bit, window in enumerate(itertools.product(*map(range, frame.block))):
        triples = zip(frame.lines, frame.margins, window, strict=True)
        starts = [margin + number * line.step for line, margin, number in triples]
        box = tuple(
            [slice(start, start + size) for start, size in zip(starts, kernel, strict=True)]
        )
        table[box] |= taps.astype(table.dtype) << table.dtype.type(bit)
    return table.ravel()
