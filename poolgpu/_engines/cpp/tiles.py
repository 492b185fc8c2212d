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
_FEWEST_READ = 1 << 12
_SAMPLE, _Z, _Y, _X, _CHANNEL = range(5)


class _Dim(NamedTuple):
    """A dimension of the results. Each is made from `taps` entries of the source, `step` apart."""

    size: int
    out: int
    taps: float = 1
    step: float = 1
    reach: float = 1

    def read(self, count: int) -> float:
        return min((count - 1) * self.step + self.reach, self.size)

    def has_room(self, count: int, ratio: float) -> bool:
        """Whether half of so many results would read `ratio` times what they share with others."""
        return count > 1 and count // 2 * self.step >= ratio * (self.reach - self.step)


def _dims(layout: Layout, transposed: bool) -> list[_Dim]:
    dims = []
    for a in layout.axes:
        size, out = (a.out, a.size) if transposed else (a.size, a.out)
        if layout.window.placement == "adaptive":
            dims.append(_Dim(size, out, size / out + 1, size / out, size / out + 1))
        elif transposed:
            taps = min(ceil_div(a.kernel, a.stride), size)
            dims.append(_Dim(size, out, taps, 1 / a.stride, a.kernel / a.stride))
        else:
            dims.append(_Dim(size, out, min(a.kernel, size), a.stride, a.span))
    unused = [_Dim(1, 1)] * (3 - len(dims))
    return [_Dim(layout.samples, layout.samples), *unused, *dims, _Dim(*[layout.channels] * 2)]


class Tiling:
    def __init__(self, layout: Layout, transposed: bool, lanes: int, is_staged: bool) -> None:
        self._dims, self._lanes, self._is_staged = _dims(layout, transposed), lanes, is_staged
        self.tile = [dim.out for dim in self._dims]
        # Even a small call has some tiles, for the threads.
        most_read = max(min(self._touched() / 8, 16 * HELD), _FEWEST_READ)
        while self.held() > HELD or self._touched() > most_read:
            if (dim := self._dim_to_halve()) is None:
                break
            unit = lanes if dim == _CHANNEL else 1
            self.tile[dim] = ceil_div(self.tile[dim], 2 * unit) * unit

    def _reads(self) -> list[float]:
        return list(map(_Dim.read, self._dims, self.tile))

    def _touched(self) -> float:
        return max(math.prod(self._reads()), math.prod(self.tile))

    def held(self) -> float:
        """The most numbers that a tile holds at once."""
        lengths = self._reads()
        most = math.prod(lengths) * self._is_staged
        for dim in _X, _Y, _Z:
            lengths[dim] = self.tile[dim]
            most = max(most, math.prod(lengths))
        return most

    def tasks(self) -> int:
        return math.prod(
            [ceil_div(dim.out, n) for dim, n in zip(self._dims, self.tile, strict=True)]
        )

    def _dim_to_halve(self) -> int | None:
        """Cuts that repeat little work and keep the rows long come first."""
        tile, dims, lanes = self.tile, self._dims, self._lanes
        if tile[_SAMPLE] > 1:
            return _SAMPLE
        for held, ratio, vectors in (
            (0, 8, 64),
            (2 * HELD, 4, 16),
            (8 * HELD, 2, 4),
            (32 * HELD, 1, 1),
        ):
            if self.held() < held and self.tasks() >= 4:
                return None
            for dim in _Z, _Y:
                if dims[dim].has_room(tile[dim], ratio):
                    return dim
            row = max(dims[_X].read(tile[_X]), tile[_X]) * tile[_CHANNEL]
            if row >= 2 * vectors * lanes and dims[_X].has_room(tile[_X], ratio * self._is_staged):
                return _X
            if tile[_CHANNEL] > vectors * lanes:
                return _CHANNEL
        return None

    def steps(self) -> float:
        """The vectors that a core of two loads, with an allowance for those that it stores."""
        lengths, lanes, total = self._reads(), self._lanes, 0.0
        for at in _X, _Y, _Z:
            dim, width = self._dims[at], math.prod(self.tile[at + 1 :])
            together = min(math.ceil(lanes // width / dim.step), lanes // width)
            if together > 1:
                row = math.ceil(self.tile[at] / together) * (dim.taps + 3)
            elif 2 * width <= lanes:
                row = self.tile[at] * min(dim.taps * 2 * width / lanes + 16, dim.taps + 3)
            else:
                row = self.tile[at] * ceil_div(width, lanes) * (dim.taps + 3)
            total += math.prod(lengths[:at]) * (row + 6) * (at == _X or dim.size > 1)
            lengths[at] = self.tile[at]
        return (total + 3 * math.prod(self.tile) / lanes) * ceil_div(self.tasks(), 2)
