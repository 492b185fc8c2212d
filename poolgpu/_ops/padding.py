"""What each padding mode puts around a tensor, and the transpose of that.

Shaders read padding in place, through `shaders/parts/windows.wgsl`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._ops.geometry.window import Axis, PaddingMode, Window, ceil_div, overlap
from poolgpu._ops.tensors import bits, constant


def source(place: Tensor, size: int, mode: PaddingMode | None) -> Tensor:
    """Which of `size` cells each `place` repeats. Constant padding stays out of range."""
    if mode == "replicate":
        return place.clamp(0, size - 1)
    if mode in (None, "constant"):
        return place
    period = period_of(size, mode)
    place = place % period
    if mode == "circular":
        return place
    return torch.minimum(place, period - (mode == "symmetric") - place)


def period_of(size: int, mode: PaddingMode) -> int:
    """The length after which padding that wraps or mirrors an axis starts again."""
    return {"circular": size, "symmetric": 2 * size, "reflect": max(2 * size - 2, 1)}[mode]


def cut(x: Tensor, dim: int, cells: range, mode: PaddingMode | None, value: float = 0) -> Tensor:
    """The `cells` of `x` along `dim`, bit for bit. Those outside follow `mode`, or hold `value`."""
    size = x.shape[dim]
    low, high = (min(max(end, 0), size) for end in (cells.start, cells.stop))
    inside = x.narrow(dim, low, high - low)
    if high - low == len(cells):
        return inside

    def outside(start: int, stop: int) -> Tensor:
        stop = max(start, stop)
        if mode in (None, "constant"):
            shape = list(x.shape)
            shape[dim] = stop - start
            return constant(value, x).expand(shape)
        places = torch.arange(start, stop, device=x.device)
        return bits(x).movedim(dim, 0)[source(places, size, mode)].movedim(0, dim)

    before = outside(cells.start, min(cells.stop, 0))
    after = outside(max(cells.start, size), cells.stop)
    return torch.cat([before, bits(inside), after], dim).view(x.dtype)


def pad(x: Tensor, window: Window, value: float = 0) -> Tensor:
    """An input-shaped `x` with its padding, if that has a mode. `value` is the constant."""
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        x = cut(x, dim, range(*window.real_cells(axis)), window.padding_mode, value)
    return x


class Border(NamedTuple):
    """Padding that holds some `copies` of `cells`, a `period` apart, from the place `first` on."""

    first: int
    cells: range
    is_mirrored: bool = False
    copies: int = 1
    period: int = 1

    @property
    def places(self) -> range:
        return range(self.first, self.first + (self.copies - 1) * self.period + len(self.cells))

    def stacked(self, rows: Tensor) -> Tensor:
        """Regroups `rows`, one for each of the `places`, into the shape `(copies, cells, ...)`."""
        shape = self.copies, len(self.cells), *rows.shape[1:]
        copies = rows.as_strided(shape, (self.period * rows.stride(0), *rows.stride()))
        return copies.flip(1) if self.is_mirrored else copies


def borders(axis: Axis, mode: PaddingMode | None, cells: range) -> list[Border]:
    """The padding, before the axis and after it, that repeats any of these `cells`."""
    size, sides = axis.size, (range(-axis.begin, 0), range(axis.size, axis.size + axis.end))
    if mode in (None, "constant"):
        return []
    if mode == "replicate":
        edges = zip(sides, (0, size - 1), strict=True)
        return [
            Border(side.start, range(edge, edge + 1), copies=len(side))
            for side, edge in edges
            if side and edge in cells
        ]
    # One period is the axis and then its mirror image, which under "reflect" lacks both ends.
    period, ends = period_of(size, mode), int(mode == "reflect")
    mirrored = overlap(cells, range(ends, ends + period - size))
    runs = Border(cells.start, cells), Border(period + ends - mirrored.stop, mirrored, True)
    return [each for side in sides for run in runs for each in _repeated(run, period, side)]


def _repeated(run: Border, period: int, side: range) -> Iterator[Border]:
    """The copies of `run` in `side`: one `Border` for the whole ones, one for each cut one."""
    count = len(run.cells)
    if not (count and side):
        return
    first = run.first + ceil_div(side.start - run.first, period) * period
    copies = len(range(first, side.stop - count + 1, period))
    if copies:
        yield run._replace(first=first, copies=copies, period=period)
    for start in first - period, first + copies * period:
        if kept := overlap(range(side.start - start, side.stop - start), range(count)):
            low, high = (count - kept.stop, count - kept.start)
            cells = run.cells[low:high] if run.is_mirrored else run.cells[kept.start : kept.stop]
            yield run._replace(first=start + kept.start, cells=cells)


def fold(padded: Tensor, window: Window, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    """The transpose of `pad`: adds each padding cell to the cell that it repeats.

    `add_up` sums over the first dimension, on the caller's engine. `padded` is overwritten.
    """
    if window.padding_mode is None:
        return padded
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        rows = padded.movedim(dim, 0)
        for border in borders(axis, window.padding_mode, range(axis.size)):
            terms = border.stacked(rows.narrow(0, axis.begin + border.first, len(border.places)))
            target = rows.narrow(0, axis.begin + border.cells.start, len(border.cells))
            target.copy_(add_up(torch.cat([target[None], terms])))
        padded = padded.narrow(dim, axis.begin, axis.size)
    return padded
