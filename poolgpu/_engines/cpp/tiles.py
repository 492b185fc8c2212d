"""Cuts a sweep into tiles that fit a cache, and counts its steps.

Tiles decide the order of a sum's terms, so they do not follow the number of threads.
"""

import math
from typing import NamedTuple

from poolgpu._engines.cpp.layout import Layout
from poolgpu._ops.geometry.window import ceil_div

HELD = 1 << 13
"""The partial results that a tile should hold: with their copy, they fit the first cache or two."""
MOST_HELD = 1 << 19
FEWEST_READ = 1 << 13
"""The numbers below which a tile is not cut for the sake of the threads."""
LEAST_SCAN, LEAST_RUNS = 9, 17
"""The overlaps from which windows share partial results, for wide cells and for narrow ones."""
_SAMPLE, _CHANNEL = 0, 4


class _Dim(NamedTuple):
    """A dimension of the results. Each is made from `taps` entries of the source, `step` apart."""

    size: int
    out: int
    taps: float = 1
    step: float = 1
    reach: float = 1
    overlap: float = 1
    """The windows that hold a cell, if they slide and have no dilation."""

    def read(self, count: int) -> float:
        return min((count - 1) * self.step + self.reach, self.size)

    def has_room(self, count: int, ratio: float) -> bool:
        """Whether half of so many results would read `ratio` times what they share with others."""
        return count > 1 and count // 2 * max(self.step, 1) >= ratio * (self.reach - self.step)


def _dims(layout: Layout, transposed: bool) -> list[_Dim]:
    dims = []
    for a in layout.axes:
        size, out = (a.out, a.size) if transposed else (a.size, a.out)
        if layout.window.placement == "adaptive":
            dims.append(_Dim(size, out, size / out + 1, size / out, size / out + 1))
        elif transposed:
            taps = min(ceil_div(a.kernel, a.stride), size)
            overlap: float = a.kernel if a.stride == 1 else 1
            dims.append(_Dim(size, out, taps, 1 / a.stride, a.kernel / a.stride, overlap))
        else:
            overlap = min(a.kernel / a.stride, 2 * out) if a.dilation == 1 else 1
            dims.append(_Dim(size, out, min(a.kernel, size), a.stride, a.span, overlap))
    unused = [_Dim(1, 1)] * (3 - len(dims))
    return [_Dim(layout.samples, layout.samples), *unused, *dims, _Dim(*[layout.channels] * 2)]


class Tiling:
    """Tiles cut the samples, the `first` axis, and the dimension after it."""

    def __init__(
        self, layout: Layout, transposed: bool, lanes: int, is_staged: bool, is_reversed: bool
    ) -> None:
        self._dims, self._lanes, self._is_staged = _dims(layout, transposed), lanes, is_staged
        self.first, self.tile = _CHANNEL - len(layout.axes), [dim.out for dim in self._dims]
        self._order = range(self.first, _CHANNEL)[:: -1 if is_reversed else 1]
        self.overlaps = [self._shares(dim) for dim in range(_SAMPLE + 1, _CHANNEL)]
        # Even a small call has some tiles, for the threads.
        most_read = max(min(self._touched() / 8, 16 * HELD), FEWEST_READ)
        while self.held() > HELD or self._touched() > most_read:
            if (dim := self._dim_to_halve()) is None:
                break
            # Tiles of whole vectors, or of whole periods of the windows.
            unit = lanes if dim == _CHANNEL else max(int(1 / self._dims[dim].step + 0.01), 1)
            unit = unit if self.tile[dim] > unit else 1
            self.tile[dim] = ceil_div(self.tile[dim], 2 * unit) * unit

    def packed(self) -> list[int]:
        """Its part of the `Plan` of `sweep.h`."""
        flags = *self.overlaps, self._is_staged, self._order.step < 0
        return [self.first, *self.tile, *map(int, flags)]

    def _is_narrow(self, at: int) -> bool:
        return math.prod([dim.size for dim in self._dims[at + 1 :]]) < self._lanes

    def _shares(self, at: int) -> bool:
        """Whether `overlaps.h` takes the axis. Its sums have just two levels."""
        dim, least = self._dims[at], LEAST_RUNS if self._is_narrow(at) else LEAST_SCAN
        return dim.overlap >= least and dim.reach < 1 << 13

    def _reads(self) -> list[float]:
        cut = self.first + 2
        return [*map(_Dim.read, self._dims[:cut], self.tile), *[d.size for d in self._dims[cut:]]]

    def _touched(self) -> float:
        return max(math.prod(self._reads()), math.prod(self.tile))

    def held(self) -> float:
        """The most numbers that a tile holds at once."""
        lengths = self._reads()
        most = math.prod(lengths) * self._is_staged
        for dim in self._order:
            lengths[dim] = self.tile[dim]
            most = max(most, math.prod(lengths))
        return most

    def tasks(self) -> int:
        return math.prod(map(ceil_div, [dim.out for dim in self._dims], self.tile))

    def _dim_to_halve(self) -> int | None:
        """Cuts that repeat little work and keep the rows long come first."""
        tile, first, after = self.tile, self.first, self.first + 1
        if tile[_SAMPLE] > 1:
            return _SAMPLE
        # What a halo along the first axis costs, as a share of what its cells would in the tile. A
        # scan only reads it, where staging and runs work on it.
        is_shared = self.overlaps[first - 1]
        halo = 1 if self._is_staged or (is_shared and self._is_narrow(first)) else is_shared / 16
        # The more a tile holds, the more it may share with others, and the shorter its rows may be.
        for held, ratio, vectors in (0, 8, 256), (4 * HELD, 3, 8), (32 * HELD, 0, 2):
            if self.held() < held and self.tasks() >= 4:
                return None
            keeps_enough = tile[first] >= 2 * ratio or not is_shared
            if keeps_enough and self._dims[first].has_room(tile[first], ratio * halo):
                return first
            row = math.prod(self._reads()[after:])
            if row >= 2 * vectors * self._lanes and self._dims[after].has_room(tile[after], ratio):
                return after
        return None

    def steps(self) -> float:
        """The vectors that a core of two loads, with an allowance for those that it stores."""
        lengths, lanes = self._reads(), self._lanes
        total = math.prod(lengths) * self._is_staged * 4 / lanes
        for at in self._order:
            dim, width = self._dims[at], math.ceil(math.prod(lengths[at + 1 :]))
            together = min(math.ceil(lanes // width / dim.step), lanes // width)
            if self.overlaps[at - 1] and width < lanes:
                padded = (self.tile[at] - 1) * dim.step + dim.reach
                row = padded * width / lanes * 4 * math.log2(dim.reach) + 20
            elif self.overlaps[at - 1]:
                scans = math.ceil(self.tile[at] / dim.overlap) * dim.taps
                row = ceil_div(width, lanes) * (scans + self.tile[at] * (dim.step + 5))
            elif together > 1:
                row = math.ceil(self.tile[at] / together) * (dim.taps + 2) + 10
            elif 2 * width <= lanes:
                row = self.tile[at] * min(dim.taps * width / lanes + 12, dim.taps + 2)
            else:
                row = self.tile[at] * ceil_div(width, lanes) * (dim.taps + 2)
            total += math.prod(lengths[:at]) * row
            lengths[at] = self.tile[at]
        return (total + 2 * math.prod(self.tile) / lanes) * ceil_div(self.tasks(), 2)


def quickest(layout: Layout, transposed: bool, lanes: int, is_staged: bool) -> Tiling | None:
    """None if no tile is small enough. A source that is far smaller than its results is staged."""
    expands = transposed and math.prod(layout.window.sizes) >= 2 * math.prod(layout.window.outs)
    orders = [False, True] if expands and len(layout.axes) > 1 else [False]
    ways = [Tiling(layout, transposed, lanes, is_staged or expands, each) for each in orders]
    return min([way for way in ways if way.held() <= MOST_HELD], key=Tiling.steps, default=None)
