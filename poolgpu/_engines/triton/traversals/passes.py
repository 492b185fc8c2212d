"""One kernel's share of a reduction."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from poolgpu._engines.triton import axes
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import Frame, given
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._ops.geometry.window import Axis, Window

MOST_UNROLLED = 49
"""The most sources that a kernel takes in straight code. More take too long to compile."""
MOST_LOADS = 56
"""The same for loads, with whose square the time of Triton's compiler grows."""


class Pass(NamedTuple):
    reducer: Reducer
    window: Window
    """Its `axes` are trimmed already, and those that the pass leaves alone are `same_axis`."""
    transposed: bool
    tensors: Mapping[str, Tensor]
    paddings: Mapping[str, Number]
    tap_strides: tuple[Number, ...]
    """What a tap along each axis adds to a winner."""

    @property
    def targets(self) -> tuple[int, ...]:
        return self.window.sizes if self.transposed else self.window.outs

    @property
    def written(self) -> Tensor:
        """The first tensor that it writes."""
        return self.tensors["next0" if "next0" in self.tensors else "result0"]

    @property
    def most_unrolled(self) -> int:
        """Fewer for a costly reducer, but always 3x3."""
        loads = MOST_UNROLLED if self.window.footprint is None else MOST_LOADS // self.loads
        return min(max(600 // self.reducer.cost, 9), loads, MOST_UNROLLED)

    @property
    def loads(self) -> int:
        """At most so many tensors are read at each source."""
        if "state0" in self.tensors:
            return len(self.reducer.empty)
        others = "result", "next", "exponent", *["mask"] * self.transposed
        return max(sum(not name.startswith(others) for name in self.tensors), 1)

    def frame(self, most_vector: int = 1, most_planes: int = 1) -> Frame:
        window, reach = self.window, axes.reach_of(self.window)
        layout = len(window.axes), window.channels_last
        return Frame(self.tensors, *layout, most_vector, reach, self.paddings, most_planes)

    def is_left_alone(self, axis: Axis) -> bool:
        return self.window.placement == "sliding" and axis == same_axis(axis.size)

    def lines(self) -> tuple[axes.Line, ...]:
        is_whole = axes.is_whole(self.window)
        return tuple(
            axes.Line()
            if self.is_left_alone(axis) and not is_whole
            else axes.line_of(self.window, axis, self.transposed)
            for axis in self.window.axes
        )


def same_axis(size: int) -> Axis:
    return Axis(size, size, 1)


def tap_strides(window: Window) -> tuple[Number, ...]:
    kernel = window.trimmed().kernel
    strides = [math.prod(kernel[at + 1 :]) for at in range(len(kernel))]
    return (*map(given, strides[:-1]), 1) if follows_size(window) else tuple(strides)


def follows_size(window: Window) -> bool:
    """Whether the kernel does, and so must not be compiled in."""
    return window.placement == "adaptive" or axes.is_whole(window)
