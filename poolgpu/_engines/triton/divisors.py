"""What a kernel divides a window's sum by. `_ops/divisor.py` has the rules."""

import math
from typing import NamedTuple

import torch

from poolgpu._engines.triton.axes import Adaptive, is_whole, line_of
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, cast
from poolgpu._engines.triton.frame import Site, given
from poolgpu._ops import divisor as rules
from poolgpu._ops.geometry.window import Window


class _Counted(NamedTuple):
    """Sliding windows, which count their taps from `low` to `high` past the first one's start."""

    kernel: Number
    stride: int
    dilation: int
    low: Number
    high: Number

    def bounds(self, window: Number) -> list[Number]:
        gaps = [tl.maximum(end - window * self.stride, 0) for end in (self.low, self.high)]
        return [tl.minimum((gap + self.dilation - 1) // self.dilation, self.kernel) for gap in gaps]


class Divisor(NamedTuple):
    """A `factor`, times the counts along some `axes`, or times a count that a reduction made."""

    dtype: torch.dtype
    factor: Number = 1
    axes: tuple[_Counted | Adaptive, ...] = ()
    is_counted: bool = False
    """Whether the count comes with the window's state, or else from the tensor `counts`."""

    def at(self, window: Site) -> Number:
        return math.prod(self.factors(window))

    def factors(self, window: Site) -> list[Number]:
        counts = []
        if self.is_counted:
            counts.append(window.read("counts") if window.count is None else window.count)
        for axis, at in zip(self.axes, window.cells, strict=False):
            start, stop = axis.bounds(at)
            counts.append(stop - start)
        return [self.factor, *[cast(tl.maximum(count, 1), self.dtype) for count in counts]]


def divisor_for(
    window: Window, divisor: rules.Divisor, is_masked: bool, dtype: torch.dtype
) -> Divisor:
    if divisor == 1:
        return Divisor(dtype)
    if divisor == "real" and is_masked:
        return Divisor(dtype, is_counted=True)
    if is_whole(window):
        only = rules.divisors(window, divisor, torch.float64, torch.device("cpu"))
        return Divisor(dtype, Given(float(only), dtype))
    common = rules.common_divisor(window, divisor)
    # Where the windows have a common divisor only at some sizes, all sizes share one kernel.
    is_steady = window.sizing == "floor" and window.placement == "sliding"
    if common is not None and (is_steady or common == divisor):
        return Divisor(dtype, Given(float(common), dtype))
    factor = Given(1 / window.taps, dtype) if divisor == "overhang" else 1
    if window.footprint is not None:
        return Divisor(dtype, factor, is_counted=True)
    axes: list = []
    for axis in window.axes:
        low, high = (given(end + axis.begin) for end in rules.counted_cells(window, axis, divisor))
        sliding = _Counted(given(axis.kernel), axis.stride, axis.dilation, low, high)
        axes.append(line_of(window, axis) if window.placement == "adaptive" else sliding)
    return Divisor(dtype, factor, tuple(axes))
