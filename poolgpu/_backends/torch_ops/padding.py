"""Padding modes, as a padded copy and its transpose."""

import torch
from torch import Tensor

from poolgpu._backends.torch_ops.tensors import bits, constant
from poolgpu._window import Axis, PaddingMode, Window


def plain(window: Window) -> Window:
    """The same windows over what `pad` gives, where padding has become cells."""
    if window.padding_mode is None:
        return window
    axes = tuple(a._replace(size=a.begin + a.size + a.end, begin=0, end=0) for a in window.axes)
    return window._replace(axes=axes, padding_mode=None)


def source(place: Tensor, axis: Axis, mode: PaddingMode | None) -> Tensor:
    """The cell that each `place` on the axis repeats. Constant padding stays out of range."""
    if mode == "replicate":
        return place.clamp(0, axis.size - 1)
    if mode == "circular":
        return place % axis.size
    if mode == "reflect":
        return axis.size - 1 - (axis.size - 1 - place.abs()).abs()
    return place


def extend(x: Tensor, dim: int, begin: int, end: int, value: float) -> Tensor:
    """`x` with `value` before and after it along `dim`."""
    if not begin and not end:
        return x
    before, after = list(x.shape), list(x.shape)
    before[dim], after[dim] = begin, end
    cell = constant(value, x)
    return torch.cat([cell.expand(before), bits(x), cell.expand(after)], dim).view(x.dtype)


def pad(x: Tensor, window: Window, value: float) -> Tensor:
    """`x` padded in the window's mode, if it has one; `value` is the constant."""
    if window.padding_mode is None:
        return x
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        if window.padding_mode == "constant":
            x = extend(x, dim, axis.begin, axis.end, value)
        else:
            places = torch.arange(-axis.begin, axis.size + axis.end, device=x.device)
            x = bits(x).index_select(dim, source(places, axis, window.padding_mode)).view(x.dtype)
    return x


def kept_cells(mask: Tensor | None, window: Window) -> Tensor | None:
    """Which padded cells a mask keeps. Its planes still broadcast."""
    if mask is None:
        return None
    planes = mask.shape[: -len(window.axes)]
    return pad(mask.bool().expand(*planes, *window.sizes), window, True)


def fold(padded: Tensor, window: Window) -> Tensor:
    """The transpose of `pad`: adds each padded cell to its source. It may overwrite `padded`."""
    if window.padding_mode is None:
        return padded
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        before, padded, after = padded.split_with_sizes([axis.begin, axis.size, axis.end], dim)
        if window.padding_mode == "replicate":
            padded.narrow(dim, 0, 1).add_(before.sum(dim, keepdim=True))
            padded.narrow(dim, axis.size - 1, 1).add_(after.sum(dim, keepdim=True))
        elif window.padding_mode == "reflect":
            padded.narrow(dim, 1, axis.begin).add_(before.flip(dim))
            padded.narrow(dim, axis.size - 1 - axis.end, axis.end).add_(after.flip(dim))
        elif window.padding_mode == "circular":
            padded.narrow(dim, axis.size - axis.begin, axis.begin).add_(before.clone())
            padded.narrow(dim, 0, axis.end).add_(after.clone())
    return padded
