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


def common_divisor(window: Window, divisor: Divisor) -> int | None:
    """The divisor where there is no mask, if it is plain that all windows have the same one."""
    if not isinstance(divisor, str):
        return divisor
    window = window.trimmed() if window.placement == "adaptive" else window
    for axis in window.axes:
        low, high = counted_cells(window, axis, divisor)
        reach = (axis.out - 1) * axis.stride + axis.span - axis.begin
        if window.placement != "sliding" or -axis.begin < low or reach > high:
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
    if (common := common_divisor(window, divisor)) is not None:
        return torch.full((), common, dtype=dtype, device=device)
    factors = []
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        numbers = outs[dim] if outs else range(axis.out)
        number = along(torch.arange(numbers.start, numbers.stop, device=device), dim)
        if window.placement == "adaptive":
            first, end = number * axis.size // axis.out, -(-(number + 1) * axis.size // axis.out)
        else:
            start = number * axis.stride - axis.begin
            first, end = (
                (-((start - bound) // axis.dilation)).clamp(0, axis.kernel)
                for bound in counted_cells(window, axis, divisor)
            )
        count = (end - first).clamp(min=1).to(dtype)
        factors.append(count / axis.kernel if divisor == "overhang" else count)
    return math.prod(factors[1:], start=factors[0])
