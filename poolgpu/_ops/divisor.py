"""What a window's sum is divided by."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from poolgpu._ops.geometry.footprint import running_totals
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.tensors import along
from poolgpu._platform.devices import sent

Divisor = Literal["padded", "real", "overhang"] | int
"""
- an int: that number, so 1 is a plain sum;
- `padded`: the window's cells, padding included;
- `real`: its cells without plain padding and without those that a mask drops. Padding that has a
  mode is real;
- `overhang`: `padded` over the kernel's cells, which is how torch's Lp scales a partial window.

Only the taps of a footprint count. A window with nothing to divide by gives 0.
"""


def counted_cells(window: Window, axis: Axis, divisor: Divisor) -> tuple[int, int]:
    """The start and the end of the cells of `axis` that a named `divisor` counts."""
    return window.real_cells(axis) if divisor == "real" else (-axis.begin, axis.size + axis.end)


def common_divisor(window: Window, divisor: Divisor, outs: Sequence[range] = ()) -> int | None:
    """The divisor that all windows, or those of `outs`, share without a mask. None if unsure."""
    if not isinstance(divisor, str):
        return divisor
    window = window.trimmed() if window.placement == "adaptive" else window
    for axis, some in zip(window.axes, outs or map(range, window.outs), strict=True):
        low, high = counted_cells(window, axis, divisor)
        first, last = (o * axis.stride - axis.begin for o in (some.start, some.stop - 1))
        if window.placement != "sliding" or first < low or last + axis.span > high:
            return None
    return 1 if divisor == "overhang" else window.taps


def divisors(
    window: Window,
    divisor: Divisor,
    dtype: torch.dtype,
    device: torch.device,
    outs: Sequence[range] = (),
) -> Tensor:
    """Each window's divisor where there is no mask. It broadcasts to the output, or to its `outs`.

    A window with nothing to divide by has a sum of 0, and gets the divisor 1.
    """
    if (common := common_divisor(window, divisor, outs)) is not None:
        return torch.full((), common, dtype=dtype, device=device)
    if window.footprint is not None:
        count = _taps_of_footprint(window, divisor, device, outs).clamp_(min=1).to(dtype)
        return count / window.taps if divisor == "overhang" else count
    factors = []
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        some = outs[dim] if outs else range(axis.out)
        if window.placement == "adaptive":
            number = torch.arange(some.start, some.stop, device=device)
            count = -(-(number + 1) * axis.size // axis.out) - number * axis.size // axis.out
        else:
            first, stop = _counted_taps(window, axis, divisor, some, device)
            count = stop - first
        count = along(count.clamp_(min=1).to(dtype), dim)
        factors.append(count / axis.kernel if divisor == "overhang" else count)
    return math.prod(factors[1:], start=factors[0])


def _counted_taps(
    window: Window, axis: Axis, divisor: Divisor, outs: range, device: torch.device
) -> list[Tensor]:
    """The start and the end of the taps that `divisor` counts, for each window of `outs`."""
    first, stop = (o * axis.stride - axis.begin for o in (outs.start, outs.stop))
    start, step = torch.arange(first, stop, axis.stride, device=device), axis.dilation
    cells = [end + step - 1 - start for end in counted_cells(window, axis, divisor)]
    return [(each if step == 1 else each // step).clamp_(0, axis.kernel) for each in cells]


def _taps_of_footprint(
    window: Window, divisor: Divisor, device: torch.device, outs: Sequence[range]
) -> Tensor:
    count = sent(running_totals(window.footprint, window.kernel), device)
    for dim, axis in enumerate(window.axes):
        some = outs[dim] if outs else range(axis.out)
        first, stop = _counted_taps(window, axis, divisor, some, device)
        count = count.index_select(dim, stop) - count.index_select(dim, first)
    return count
