"""Turns places into the winners that all backends share, and winners into cells."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._backends.torch_ops import padding
from poolgpu._backends.torch_ops.runs import window_starts
from poolgpu._backends.torch_ops.tensors import has_float64, working_dtype
from poolgpu._window import Window

_LONGEST_SUM = 256
"""How many float32 values may be added in sequence."""


def encode(places: Tensor, window: Window, starts: Tensor | None) -> Tensor:
    """The tap at each place in the plane of `padding.plain(window)`; -1 stays."""
    window = padding.plain(window).trimmed()
    firsts = window_starts(window, starts, places.device)
    taps = torch.zeros_like(places)
    for axis, first, place in zip(window.axes, firsts, _digits(places, window.sizes), strict=True):
        offset = place - first
        taps.mul_(axis.kernel).add_(offset if axis.dilation == 1 else offset // axis.dilation)
    return taps.masked_fill_(places < 0, -1)


def decode(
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
        place = padding.source(first.add(tap, alpha=axis.dilation), axis, window.padding_mode)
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


def put(y: Tensor, winners: Tensor, window: Window, starts: Tensor | None) -> Tensor:
    """Adds each output to its winner's cell."""
    planes, size = y.shape[: -len(window.axes)], math.prod(window.sizes)
    # Outputs with no winner go to a spare cell after each plane.
    cells = decode(winners, window, starts).reshape(math.prod(planes), -1)
    cells = cells.masked_fill_(cells < 0, size)
    dtype = working_dtype(y.dtype)
    sliding = window.placement == "sliding" and window.padding_mode is None
    if (window.cells > _LONGEST_SUM or not sliding) and has_float64(y.device):
        dtype = torch.float64
    values = y.reshape(cells.shape).to(dtype)
    sums = values.new_zeros(len(cells), size + 1)
    # Each of these adds in a fixed order on its device, and uses atomics on the other.
    if y.is_cpu:
        sums.scatter_add_(1, cells, values)
    else:
        rows = torch.arange(len(cells), device=y.device)[:, None]
        sums.index_put_((rows, cells), values, accumulate=True)
    return sums[:, :size].view(*planes, *window.sizes)
