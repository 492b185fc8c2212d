"""Turns places into winners and winners into cells, and reads and writes at those."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._core import padding
from poolgpu._core.order import Indices, Put, Take
from poolgpu._core.tensors import working_dtype
from poolgpu._core.window import Window
from poolgpu._torch.runs import window_starts
from poolgpu._torch.tensors import has_float64, read

_LONGEST_SUM = 256
"""How many float32 values may be added in sequence."""


def encode(places: Tensor, window: Window, starts: Tensor | None) -> Tensor:
    """The tap at each place in the plane of `window.over_padded()`; -1 stays."""
    window = window.over_padded().trimmed()
    firsts = window_starts(window, starts, places.device)
    taps = torch.zeros_like(places)
    for axis, first, place in zip(window.axes, firsts, _digits(places, window.sizes), strict=True):
        offset = place - first
        taps.mul_(axis.kernel).add_(offset if axis.dilation == 1 else offset // axis.dilation)
    return taps.masked_fill_(places < 0, -1)


def _decode(
    winners: Tensor, window: Window, starts: Tensor | None, column_major: bool = False
) -> Tensor:
    """Each winner's cell in its plane; -1 for none and for constant padding."""
    window = window.trimmed()
    all_bits = (1 << 8 * winners.element_size()) - 1
    numbers = winners.long() & all_bits
    missing, cells = numbers == all_bits, torch.zeros_like(numbers)
    taps = _digits(numbers, [axis.kernel for axis in window.axes])
    firsts = window_starts(window, starts, winners.device)
    for number, (axis, first, tap) in enumerate(zip(window.axes, firsts, taps, strict=True)):
        place = padding.source(first.add(tap, alpha=axis.dilation), axis.size, window.padding_mode)
        if window.padding_mode == "constant":
            missing |= (place < 0) | (place >= axis.size)
        faster = window.sizes[:number] if column_major else window.sizes[number + 1 :]
        cells.add_(place, alpha=math.prod(faster))
    return cells.masked_fill_(missing, -1)


def _digits(numbers: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """The coordinates of row-major `numbers`, in as few of the slow divisions as can be."""
    digits = []
    for size in reversed(sizes[1:]):
        rest = numbers.div(size, rounding_mode="trunc")
        digits.append(numbers.sub(rest, alpha=size))
        numbers = rest
    return [numbers, *reversed(digits)]


def indices(op: Indices, winners: Tensor, starts: Tensor | None) -> Tensor:
    cells = _decode(winners, op.window, starts, op.numbering.column_major)
    if not op.numbering.whole_tensor:
        return cells
    rank = len(op.window.axes)
    planes = winners.shape[:-rank]
    plane = torch.arange(math.prod(planes), device=cells.device).view(*planes, *[1] * rank)
    return torch.where(cells < 0, -1, cells + plane * math.prod(op.window.sizes))


def take(op: Take, x: Tensor, winners: Tensor, starts: Tensor | None) -> Tensor:
    cells, rank = _decode(winners, op.window, starts), len(op.window.axes)
    return read(x.flatten(-rank), cells.flatten(-rank)).reshape(cells.shape)


def put(op: Put, y: Tensor, winners: Tensor, starts: Tensor | None) -> Tensor:
    window = op.window
    planes, size = y.shape[: -len(window.axes)], math.prod(window.sizes)
    # Outputs with no winner go to a spare cell after each plane.
    cells = _decode(winners, window, starts).reshape(math.prod(planes), -1)
    cells = cells.masked_fill_(cells < 0, size)
    dtype = working_dtype(y.dtype)
    sliding = window.placement == "sliding" and window.padding_mode is None
    if (window.cells > _LONGEST_SUM or not sliding) and has_float64(y.device):
        dtype = torch.float64
    values = y.reshape(cells.shape).to(dtype)
    sums = values.new_zeros(len(cells), size + 1)
    # `scatter_add_` adds in a fixed order only on the CPU, and `index_put_` only off it.
    if y.is_cpu:
        sums.scatter_add_(1, cells, values)
    else:
        rows = torch.arange(len(cells), device=y.device)[:, None]
        sums.index_put_((rows, cells), values, accumulate=True)
    return sums[:, :size].view(*planes, *window.sizes)
