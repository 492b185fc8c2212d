"""torch's own 2d kernels, for the windows on which they give exactly the right result."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._core.window import Axis, Window, ceil_div
from poolgpu._torch import aten

_MOST_CELLS = 256
"""Past this the kernels lose precision in a sum, and speed to a pass per axis."""


def geometry(axes: Sequence[Axis]) -> aten.Geometry:
    return [a.kernel for a in axes], [a.stride for a in axes], [a.begin for a in axes]


class Kernel(NamedTuple):
    """`window` as two `axes`, for a tensor whose planes are taken as one batch of images."""

    window: Window
    axes: tuple[Axis, ...]
    ceil_mode: bool

    def maximum(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values, places = aten.maximum_with_indices(
            self._images(x), 2, geometry(self.axes), [1, 1], self.ceil_mode
        )
        return self._planes(values, x, self.window.outs), self._planes(places, x, self.window.outs)

    def sum(self, x: Tensor) -> Tensor:
        sums = aten.average(self._images(x), 2, geometry(self.axes), self.ceil_mode, True, 1)
        return self._planes(sums, x, self.window.outs)

    def transposed_sum(self, y: Tensor) -> Tensor:
        images = self._images(y)
        like = y.new_empty(*images.shape[:2], *[axis.size for axis in self.axes])
        sums = torch.ops.aten.avg_pool2d_backward.default(
            images, like, *geometry(self.axes), self.ceil_mode, True, 1
        )
        return self._planes(sums, y, self.window.sizes)

    def _images(self, x: Tensor) -> Tensor:
        rank = len(self.window.axes)
        return x.contiguous().view(1, -1, math.prod(x.shape[-rank:-1]), x.shape[-1])

    def _planes(self, images: Tensor, like: Tensor, sizes: tuple[int, ...]) -> Tensor:
        return images.reshape(*like.shape[: -len(sizes)], *sizes)


def kernel_for(x: Tensor, window: Window) -> Kernel | None:
    """The kernel that can take `x` through a window with no padding mode, if there is one."""
    if (
        x.device.type not in ("cpu", "cuda")
        or not x.is_floating_point()
        or window.placement != "sliding"
        or len(window.axes) > 2
        or window.cells > _MOST_CELLS
        or math.prod(x.shape[: -len(window.axes)]) * math.prod(window.sizes) >= 2**30
        or any(a.dilation > 1 or 2 * a.begin > a.kernel or a.stride >= 2**30 for a in window.axes)
    ):
        return None
    axes = (Axis(1, 1, 1), *window.axes)[-2:]
    for ceil_mode in (False, True):
        if all(axis.out == _aten_outputs(axis, ceil_mode) for axis in axes):
            return Kernel(window, axes, ceil_mode)
    return None


def _aten_outputs(axis: Axis, ceil_mode: bool) -> int:
    """How many windows torch's kernels make when both ends are padded as the beginning is."""
    room = axis.size + 2 * axis.begin - axis.span
    if not ceil_mode:
        return room // axis.stride + 1
    return min(ceil_div(room, axis.stride) + 1, ceil_div(axis.size + axis.begin, axis.stride))
