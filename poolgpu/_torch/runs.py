"""Which cells each window holds, and which windows hold each cell, an axis at a time."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._core.tensors import along
from poolgpu._core.window import Axis, Window, ceil_div


class Runs(NamedTuple):
    """For each place along an axis, the `length` entries from `first` on, `step` apart.

    `first` and `length` broadcast to the tensor that the runs make. No run is longer than `width`.
    """

    first: Tensor
    length: Tensor
    step: int
    width: int


def window_starts(window: Window, starts: Tensor | None, device: torch.device) -> list[Tensor]:
    """For each axis, where every window's first tap lies. Each broadcasts to the output."""
    rank = len(window.axes)
    if starts is not None:
        planes = starts.shape[:-1]
        lines = starts.to(device, torch.int64).split_with_sizes(window.outs, -1)
        return [
            along(line.view(*planes, *[1] * before, line.shape[-1]), before - rank)
            for before, line in enumerate(lines)
        ]
    found = []
    for dim, axis in enumerate(window.axes, -rank):
        place = along(torch.arange(axis.out, device=device), dim)
        if window.placement == "adaptive":
            found.append(place * axis.size // axis.out)
        else:
            found.append(place * axis.stride - axis.begin)
    return found


def cells_of_windows(window: Window, starts: Tensor | None, device: torch.device) -> list[Runs]:
    """For each axis, the real cells of every window, so that cost follows the input."""
    found = []
    firsts = window_starts(window, starts, device)
    for dim, (axis, first) in enumerate(zip(window.axes, firsts, strict=True), -len(firsts)):
        if window.placement == "adaptive":
            after = along(torch.arange(1, axis.out + 1, device=device), dim)
            length = -(-after * axis.size // axis.out) - first
            found.append(Runs(first, length, 1, min(axis.kernel, axis.size)))
            continue
        step = axis.dilation
        end = (first + axis.span).clamp(max=axis.size)
        first = torch.where(first < 0, first % step, first)
        length = (-((first - end) // step)).clamp(min=0)
        found.append(Runs(first, length, step, min(axis.kernel, ceil_div(axis.size, step))))
    return found


def windows_of_cells(window: Window, device: torch.device) -> list[Runs]:
    """For each axis, the windows that hold every cell: the transpose of `cells_of_windows`."""
    found = []
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        cell = along(torch.arange(axis.size, device=device), dim)
        if window.placement == "adaptive":
            first = cell * axis.out // axis.size
            length = -(-(cell + 1) * axis.out // axis.size) - first
            found.append(Runs(first, length, 1, min(axis.out, axis.out // axis.size + 2)))
        else:
            found.append(_sliding_over(cell, axis))
    return found


def _sliding_over(cell: Tensor, axis: Axis) -> Runs:
    """Solves `window * stride + tap * dilation == cell + begin` for the window."""
    place = cell + axis.begin
    shared = math.gcd(axis.stride, axis.dilation)
    step = axis.dilation // shared
    residue = place // shared % step * pow(axis.stride // shared, -1, step)
    low = ((place - axis.span) // axis.stride + 1).clamp(min=0)
    high = (place // axis.stride).clamp(max=axis.out - 1)
    first = low + (residue - low) % step
    length = ((high - first) // step + 1).clamp(min=0) * (place % shared == 0)
    width = min(ceil_div(axis.out, step), ceil_div(axis.span, axis.stride * step))
    return Runs(first, length, step, width)
