"""What each padding mode puts around a tensor, and the transpose of that.

Shaders read padding in place, through `shaders/parts/windows.wgsl`.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._core.tensors import bits, constant
from poolgpu._core.window import Axis, PaddingMode, Window, overlap


def source(place: Tensor, size: int, mode: PaddingMode | None) -> Tensor:
    """Which of `size` cells each `place` repeats. Constant padding stays out of range."""
    if mode == "replicate":
        return place.clamp(0, size - 1)
    if mode == "circular":
        return place % size
    if mode == "reflect":
        return size - 1 - (size - 1 - place.abs()).abs()
    if mode == "symmetric":
        place = place % (2 * size)
        return torch.minimum(place, 2 * size - 1 - place)
    return place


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
    """Padding at `places` that repeats `cells`: one by one or, if that is one cell, all of it."""

    places: range
    cells: range
    is_mirrored: bool = False


def borders(axis: Axis, mode: PaddingMode | None, cells: range) -> list[Border]:
    """The padding, before the axis and after it, that repeats any of these `cells`."""
    size, begin, end, last = axis.size, axis.begin, axis.end, axis.size - 1
    found = []
    if mode == "replicate":
        for places, edge in (range(-begin, 0), 0), (range(size, size + end), last):
            found.append(Border(places, overlap(cells, range(edge, edge + 1))))
    elif mode == "reflect":
        for mirror, sources in (0, range(1, begin + 1)), (2 * last, range(last - end, last)):
            met = overlap(cells, sources)
            found.append(Border(range(mirror + 1 - met.stop, mirror + 1 - met.start), met, True))
    elif mode == "circular":
        for shift, sources in (-size, range(size - begin, size)), (size, range(end)):
            met = overlap(cells, sources)
            found.append(Border(range(met.start + shift, met.stop + shift), met))
    elif mode == "symmetric":
        # Copies of the axis lie end to end, and every other one is mirrored.
        for copy in filter(None, range(-begin // size, (last + end) // size + 1)):
            start, is_mirrored = copy * size, copy % 2 == 1
            own = range(size - cells.stop, size - cells.start) if is_mirrored else cells
            met = overlap(own, range(-begin - start, size + end - start))
            sources = range(size - met.stop, size - met.start) if is_mirrored else met
            found.append(Border(range(start + met.start, start + met.stop), sources, is_mirrored))
    return [border for border in found if border.places and border.cells]


def fold(padded: Tensor, window: Window, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    """The transpose of `pad`: adds each padding cell to the cell that it repeats.

    `add_up` sums over the first dimension, on the caller's engine. `padded` is overwritten.
    """
    if window.padding_mode is None:
        return padded
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        rows = padded.movedim(dim, 0)
        for places, cells, is_mirrored in borders(axis, window.padding_mode, range(axis.size)):
            terms = rows.narrow(0, axis.begin + places.start, len(places))
            terms = (terms.flip(0) if is_mirrored else terms).unflatten(0, (-1, len(cells)))
            target = rows.narrow(0, axis.begin + cells.start, len(cells))
            target.copy_(add_up(torch.cat([target[None], terms])))
        padded = padded.narrow(dim, axis.begin, axis.size)
    return padded
