"""torch's own pooling kernels, for tensors with any planes and results in our layout."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgpu._core.divisor import Divisor, common_divisor
from poolgpu._core.tensors import result_strides
from poolgpu._core.window import Axis, Window, ceil_div
from poolgpu._torch import aten
from poolgpu._torch_private import unsafe_view

_aten = torch.ops.aten
# For two pooled axes and for three. `override` has not yet replaced what `F` holds.
_AVERAGE = F.avg_pool2d, F.avg_pool3d
_MAXIMUM = _aten.max_pool2d_with_indices.default, _aten.max_pool3d_with_indices.default
_ADAPTIVE_AVERAGE = F.adaptive_avg_pool2d, F.adaptive_avg_pool3d
_ADAPTIVE_AVERAGE_BACKWARD = (
    _aten._adaptive_avg_pool2d_backward.default,
    _aten._adaptive_avg_pool3d_backward.default,
)
_ADAPTIVE_MAXIMUM = _aten.adaptive_max_pool2d.default, _aten.adaptive_max_pool3d.default


class Kernels(NamedTuple):
    """The kernels for one `window` and one shape of planes. A single axis counts as a row."""

    window: Window
    axes: tuple[Axis, ...]
    sizes: aten.Geometry
    dilations: list[int]
    ceil_mode: bool
    cells: "_Form"
    windows: "_Form"

    @property
    def errs_in_indices(self) -> bool:
        """In 3d, the CPU's channels_last kernel gives a window of -inf a cell of another depth."""
        return self.window.channels_last and len(self.axes) == 3

    def largest(self, x: Tensor) -> Tensor:
        """The values alone, which torch has a quicker call for."""
        if self.window.placement == "adaptive":
            return self.maximum(x)[0]
        pool = torch.max_pool2d if len(self.axes) == 2 else torch.max_pool3d
        return self.windows.result(
            pool(self.cells.images(x), *self.sizes, self.dilations, self.ceil_mode)
        )

    def maximum(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values, and their indices."""
        images, at = self.cells.images(x), len(self.axes) - 2
        if self.window.placement == "adaptive":
            values, indices = _ADAPTIVE_MAXIMUM[at](images, self.windows.image[2:])
            return self.windows.result(values), self.windows.result(indices)
        options = *self.sizes, self.dilations, self.ceil_mode
        values, indices = _MAXIMUM[at](images, *options)
        if self.window.channels_last and not x.is_cpu:
            # That CUDA kernel gives a window of -inf the index 0, and not its first cell's.
            flat = images.new_zeros(1, 1, *images.shape[2:])
            indices.clamp_(min=_MAXIMUM[at](flat, *options)[1])
        return self.windows.result(values), self.windows.result(indices)

    def maximum_backward(self, y: Tensor, indices: Tensor, out: Tensor) -> Tensor:
        images, options = self.cells.images(out), (*self.sizes, self.dilations, self.ceil_mode)
        _aten.max_pool2d_with_indices_backward.grad_input(
            self.windows.images(y),
            images,
            *options,
            self.windows.images(indices),
            grad_input=images,
        )
        return out

    def average(self, x: Tensor, division: tuple[Any, ...]) -> Tensor:
        images, at = self.cells.images(x), len(self.axes) - 2
        if self.window.placement == "adaptive":
            return self.windows.result(_ADAPTIVE_AVERAGE[at](images, self.windows.image[2:]))
        return self.windows.result(_AVERAGE[at](images, *self.sizes, self.ceil_mode, *division))

    def average_backward(self, y: Tensor, division: tuple[Any, ...], out: Tensor) -> Tensor:
        """`out` gives the shape and the layout, and may hold the result."""
        windows, images, at = self.windows.images(y), self.cells.images(out), len(self.axes) - 2
        if self.window.placement == "adaptive":
            return self.cells.result(_ADAPTIVE_AVERAGE_BACKWARD[at](windows, images))
        options = *self.sizes, self.ceil_mode, *division
        if at:  # In 3d, the kernel ignores the strides of a tensor that it is given to write to.
            return self.cells.result(_aten.avg_pool3d_backward.default(windows, images, *options))
        _aten.avg_pool2d_backward.grad_input(windows, images, *options, grad_input=images)
        return out

    def division(self, divisor: Divisor) -> tuple[Any, ...] | None:
        """The `count_include_pad` and `divisor_override` that mean `divisor`, if any do."""
        if self.window.placement == "adaptive":
            return () if divisor in ("padded", "real") else None
        if any(a.dilation > 1 or (len(self.axes) == 3 and a.size < a.kernel) for a in self.axes):
            return None
        if (common := common_divisor(self.window, divisor)) is not None:
            return (True, common) if abs(common) < 2**24 else None
        if divisor == "padded" and all(axis.begin == axis.end for axis in self.axes):
            return True, None
        return (False, None) if divisor == "real" else None


class _Form(NamedTuple):
    """The shape and strides of an operand or a result, and its shape as a batch of images."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    image: tuple[int, ...]
    is_image: bool

    def images(self, x: Tensor) -> Tensor:
        return x if self.is_image else x.reshape(self.image)

    def result(self, images: Tensor) -> Tensor:
        y = images if self.is_image else unsafe_view(images, self.shape)
        return y if y.stride() == self.strides else self.new(y).copy_(y)

    def new(self, like: Tensor) -> Tensor:
        return like.new_empty_strided(self.shape, self.strides)


def form_of(window: Window, planes: Sequence[int], sizes: Sequence[int]) -> _Form:
    shape = (*planes, *sizes)
    image = (math.prod(planes[:-1]), math.prod(planes[-1:]), *[1] * (2 - len(sizes)), *sizes)
    strides = result_strides(shape, len(sizes), window.channels_last)
    return _Form(shape, tuple(strides), image, image == shape)


@functools.lru_cache(maxsize=512)
def kernels_for(window: Window, planes: tuple[int, ...]) -> Kernels | None:
    """None unless torch has kernels for just these windows, and each holds a cell."""
    if window.placement == "adaptive":
        window = window.trimmed()
    axes = (Axis(1, 1, 1), *window.axes) if len(window.axes) == 1 else window.axes
    ceil = False if window.placement == "adaptive" else ceil_mode(axes)
    if (
        ceil is None
        or len(axes) > 3
        or window.placement not in ("sliding", "adaptive")
        or window.padding_mode
        or window.may_be_empty()
    ):
        return None
    forms = (form_of(window, planes, sizes) for sizes in (window.sizes, window.outs))
    return Kernels(window, axes, aten.geometry(axes), [a.dilation for a in axes], ceil, *forms)


def ceil_mode(axes: Sequence[Axis]) -> bool | None:
    """The `ceil_mode` with which torch's kernels make these sliding windows, if they can."""
    if any(not 0 <= 2 * axis.begin <= axis.kernel or axis.stride >= 2**30 for axis in axes):
        return None
    for ceil in (False, True):
        if all(axis.out == outputs(axis, ceil) for axis in axes):
            return ceil
    return None


def outputs(axis: Axis, ceil: bool) -> int:
    """How many windows torch's kernels make when both ends are padded as the beginning is."""
    room = axis.size + 2 * axis.begin - axis.span
    if not ceil:
        return room // axis.stride + 1
    return min(ceil_div(room, axis.stride) + 1, ceil_div(axis.size + axis.begin, axis.stride))


def row_maxima(x: Tensor, axis: Axis) -> Tensor:
    """The values along the last dimension. On a CPU, this kernel alone makes no indices."""
    rows = x if x.dim() in (2, 3) else x.reshape(-1, axis.size)
    y = torch.max_pool1d(
        rows, axis.kernel, axis.stride, axis.begin, axis.dilation, axis.out != outputs(axis, False)
    )
    return y if rows is x else unsafe_view(y, (*x.shape[:-1], axis.out))
