"""What each padding mode puts around a tensor, and the transpose of that.

Shaders read padding in place, through `shaders/parts/windows.wgsl`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._core.tensors import bits, constant
from poolgpu._core.window import PaddingMode, Window


def source(place: Tensor, size: int, mode: PaddingMode | None) -> Tensor:
    """Which of `size` cells each `place` repeats. Constant padding stays out of range."""
    if mode == "replicate":
        return place.clamp(0, size - 1)
    if mode == "circular":
        return place % size
    if mode == "reflect":
        return size - 1 - (size - 1 - place.abs()).abs()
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


def fold(padded: Tensor, window: Window, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    """The transpose of `pad`: adds each padding cell to the cell that it repeats.

    `add_up` sums over the first dimension, on the caller's engine. `padded` is overwritten.
    """
    if window.padding_mode is None:
        return padded
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        size, begin, end = axis.size, axis.begin, axis.end
        before, cells, after = padded.movedim(dim, 0).split([begin, size, end])
        # Each pair is the cells from some place on, and rows of terms to add to them.
        pairs = []
        if window.padding_mode == "replicate":
            pairs = [(0, before[:, None]), (size - 1, after[:, None])]
        elif window.padding_mode == "reflect":
            pairs = [(1, before.flip(0)[None]), (size - 1 - end, after.flip(0)[None])]
        elif window.padding_mode == "circular":
            pairs = [(size - begin, before[None]), (0, after[None])]
        for first, terms in pairs:
            if terms.numel():
                target = cells.narrow(0, first, terms.shape[1])
                target.copy_(add_up(torch.cat([target[None], terms])))
        padded = cells.movedim(0, dim)
    return padded
