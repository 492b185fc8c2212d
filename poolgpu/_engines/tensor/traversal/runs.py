"""Which cells each window holds, and which windows hold each cell, an axis at a time."""

import math

import torch
from torch import Tensor

from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.tensors import along

Runs = tuple[Tensor, Tensor]
"""For each place along an axis: the first of its entries, and how many it has."""


def numbers(places: range, device: torch.device) -> Tensor:
    return torch.arange(places.start, places.stop, places.step, device=device)


def window_starts(
    window: Window, dim: int, outs: range, starts: Tensor | None, device: torch.device
) -> Tensor:
    """Where the first tap of these windows lies along `dim`. It broadcasts to the output."""
    axis, rank = window.axes[dim], len(window.axes)
    if starts is not None:
        line = starts.narrow(-1, sum(window.outs[:dim]) + outs.start, len(outs))
        firsts = line.to(device, torch.int64)[(..., *[None] * (rank + dim), slice(None))]
    elif window.placement == "adaptive":
        firsts = numbers(outs, device) * axis.size // axis.out
    else:
        first, stop = (o * axis.stride - axis.begin for o in (outs.start, outs.stop))
        firsts = numbers(range(first, stop, axis.stride), device)
    return along(firsts, dim)


def shares(place: Tensor, parts: int, whole: int) -> Runs:
    """The entries of `whole` that each of so many equal `parts` touches.

    These are the cells of adaptive windows or, with the sizes swapped, the windows of cells.
    """
    first = place * whole // parts
    return first, ((place + 1) * whole + (parts - 1)) // parts - first


def cells_of_windows(out: Tensor, axis: Axis, low: int, high: int) -> Runs:
    """The taps of sliding windows that lie from `low` up to `high`. They are a dilation apart."""
    first, step = out * axis.stride - axis.begin, axis.dilation
    end = (first + axis.span).clamp(max=high)
    first = torch.where(first < low, (first - low) % step + low, first)
    return first, (-((first - end) // step)).clamp(min=0)


def window_step(axis: Axis) -> int:
    """How far apart the windows that hold one cell are."""
    return axis.dilation // math.gcd(axis.stride, axis.dilation)


def windows_of_cells(cell: Tensor, axis: Axis) -> Runs:
    """Solves `window * stride + tap * dilation == cell + begin` for the window."""
    place, step = cell + axis.begin, window_step(axis)
    shared = axis.dilation // step
    residue = place // shared % step * pow(axis.stride // shared, -1, step)
    low = ((place - axis.span) // axis.stride + 1).clamp(min=0)
    high = (place // axis.stride).clamp(max=axis.out - 1)
    first = low + (residue - low) % step
    return first, ((high - first) // step + 1).clamp(min=0) * (place % shared == 0)


def covers_all(window: Window) -> bool:
    """Whether it is plain that each cell lies in some sliding window."""
    return window.footprint is None and all(
        axis.dilation == 1
        and (axis.stride <= axis.kernel or axis.out == 1)
        and 0 <= axis.begin <= (axis.out - 1) * axis.stride + axis.kernel - axis.size
        for axis in window.axes
    )
