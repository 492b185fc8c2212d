"""What a window's sum is divided by."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from poolgpu._core.tensors import along
from poolgpu._core.window import Axis, Window

Divisor = Literal["padded", "real", "overhang"] | int
"""
- an int: that number, so 1 is a plain sum;
- `padded`: the window's cells, padding included;
- `real`: its cells without plain padding and without those that a mask drops. Padding that has a
  mode is real;
- `overhang`: `padded` over the kernel's cells, which is how torch's Lp scales a partial window.

A window with nothing to divide by gives 0.
"""


def counted_cells(window: Window, axis: Axis, divisor: Divisor) -> tuple[int, int]:
    """The start and the end of the cells of `axis` that a named `divisor` counts."""
    return window.real_cells(axis) if divisor == "real" else (-axis.begin, axis.size + axis.end)


def common_divisor(window: Window, divisor: Divisor, outs: Sequence[range] = ()) -> int | None:
    """The divisor where there is no mask, if it is plain that all windows, or `outs`, share it."""
    if not isinstance(divisor, str):
        return divisor
    window = window.trimmed() if window.placement == "adaptive" else window
    for axis, some in zip(window.axes, outs or map(range, window.outs), strict=True):
        low, high = counted_cells(window, axis, divisor)
        first, last = (o * axis.stride - axis.begin for o in (some.start, some.stop - 1))
        if window.placement != "sliding" or first < low or last + axis.span > high:
            return None
    return 1 if divisor == "overhang" else window.cells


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
    factors = []
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        some = outs[dim] if outs else range(axis.out)
        if window.placement == "adaptive":
            number = torch.arange(some.start, some.stop, device=device)
            count = -(-(number + 1) * axis.size // axis.out) - number * axis.size // axis.out
        else:
            first, stop = (o * axis.stride - axis.begin for o in (some.start, some.stop))
            start, step = torch.arange(first, stop, axis.stride, device=device), axis.dilation
            low, high = counted_cells(window, axis, divisor)
            if step == 1:
                count = (start + axis.kernel).clamp_(max=high) - start.clamp(min=low)
            else:  # The taps before `high`, less those before `low`.
                before = [
                    ((end + step - 1 - start) // step).clamp_(0, axis.kernel) for end in (high, low)
                ]
                count = before[0] - before[1]
        count = along(count.clamp_(min=1).to(dtype), dim)
        factors.append(count / axis.kernel if divisor == "overhang" else count)
    return math.prod(factors[1:], start=factors[0])
