"""torch's own pooling kernels, for tensors with any planes and results in our layout."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import cached_table
from poolgpu._ops.divisor import Divisor, common_divisor
from poolgpu._ops.geometry.sliding import output_size
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.tensors import is_dense, result_strides
from poolgpu._platform.devices import trusts
from poolgpu._platform.pages import on_huge_pages
from poolgpu._platform.torch_private import adaptive_average_backward, unsafe_view

_aten = torch.ops.aten
# For two pooled axes and for three. They are bound now, before `override` can replace them.
_AVERAGE = F.avg_pool2d, F.avg_pool3d
_MAXIMUM = F.max_pool2d_with_indices, F.max_pool3d_with_indices
_ADAPTIVE_AVERAGE = F.adaptive_avg_pool2d, F.adaptive_avg_pool3d
_ADAPTIVE_MAXIMUM = F.adaptive_max_pool2d_with_indices, F.adaptive_max_pool3d_with_indices

Division = tuple[bool, int | None] | tuple[()]
"""torch's `count_include_pad` and `divisor_override`. The adaptive kernels have neither."""


class Kernels:
    """The kernels for one `window` and one shape of planes. 1d runs as 2d, on one row."""

    def __init__(self, window: Window, planes: Sequence[int], axes: Sequence[Axis], ceil: bool):
        self.window, self.axes = window, axes
        self.cells = Form(window, planes, window.sizes)
        self.windows = Form(window, planes, window.outs)
        _, self._outs, kernel, stride, dilation, padding, _ = zip(*axes, strict=True)
        self._average_options = kernel, stride, padding, ceil
        self._max_options = kernel, stride, padding, dilation, ceil
        is_sliding = window.placement == "sliding"
        self.is_row = len(window.axes) == 1 and is_sliding and not window.channels_last
        """Whether `row_maxima` makes these windows."""

    def largest(self, x: Tensor) -> Tensor:
        """The values alone, which torch has a quicker call for."""
        if self.window.placement == "adaptive":
            pooled = _ADAPTIVE_MAXIMUM[len(self.axes) - 2](self.cells.images(x), self._outs)
            return self.windows.result(pooled[0])
        if x.requires_grad and len(self.axes) == 3 and self.window.channels_last:
            return self.maximum(x)[0]  # Backward needs the indices mended.
        pool = torch.max_pool2d if len(self.axes) == 2 else torch.max_pool3d
        return self.windows.result(pool(self.cells.images(x), *self._max_options))

    def maximum(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values, and their indices."""
        x = x if self.window.channels_last else x.contiguous()  # torch goes by the strides.
        images, at = self.cells.images(x), len(self.axes) - 2
        if self.window.placement == "adaptive":
            values, indices = _ADAPTIVE_MAXIMUM[at](images, self._outs)
            return self.windows.result(values), self.windows.result(indices)
        values, indices = _MAXIMUM[at](images, *self._max_options)
        is_trusted = not at and trusts("max_pool2d, channels_last indices", x.device)
        may_err = self.window.channels_last and not is_trusted
        if may_err and not (strategy_of(x).reads_values and values.data.amin().item() > -math.inf):
            # A window of -inf has too low an index. Autograd may hold these, and must not notice.
            indices.data.clamp_(min=self._first_cells(x.device))
        return self.windows.result(values), self.windows.result(indices)

    @cached_table
    def _first_cells(self, device: torch.device) -> Tensor:
        """The index of each window's first cell, which is the one that wins on a flat plane."""
        flat = torch.zeros(1, 1, *[a.size for a in self.axes], dtype=torch.float32, device=device)
        return _MAXIMUM[len(self.axes) - 2](flat, *self._max_options)[1]

    def maximum_backward(self, y: Tensor, indices: Tensor) -> Tensor:
        out, options = self.cells.new(y), self._max_options
        images, y, indices = self._target(out), *map(self.windows.images, (y, indices))
        _aten.max_pool2d_with_indices_backward.grad_input(
            y, images, *options, indices, grad_input=images
        )
        return out

    def averaging(self, division: Division) -> Callable[[Tensor], Tensor]:
        """Binds every argument but the input ahead of time, so a tiny call spends no time on it."""
        at, cells, windows = len(self.axes) - 2, self.cells, self.windows
        kernel: Callable[..., Tensor] = _AVERAGE[at]
        options: tuple = (*self._average_options, *division)
        if self.window.placement == "adaptive":
            kernel, options = _ADAPTIVE_AVERAGE[at], (self._outs,)
        if cells.is_image and not self.window.channels_last:
            return lambda x: kernel(x, *options)
        return lambda x: windows.result(kernel(cells.images(x), *options))

    def average_backward(self, y: Tensor, division: Division) -> Tensor:
        out = on_huge_pages(self.cells.new(y))
        windows, images, at = self.windows.images(y), self._target(out), len(self.axes) - 2
        if self.window.placement == "adaptive":
            return self.cells.result(adaptive_average_backward[at](windows, images))
        options = *self._average_options, *division
        if at:  # In 3d, the kernel ignores the strides of a tensor that it is given to write to.
            return self.cells.result(_aten.avg_pool3d_backward.default(windows, images, *options))
        _aten.avg_pool2d_backward.grad_input(windows, images, *options, grad_input=images)
        return out

    def _target(self, out: Tensor) -> Tensor:
        """A new tensor as images. CUDA's kernels tell where to write from all of the strides,
        and a reshape gives an axis of one cell a stride that may suggest the other format."""
        image = self.cells.image
        if self.cells.is_image or not self.window.channels_last:
            return self.cells.images(out)
        return out.as_strided(image, result_strides(image, len(self.axes), True))

    def division(self, divisor: Divisor) -> Division | None:
        """The arguments that mean `divisor`, if any do."""
        if self.window.placement == "adaptive":
            return () if divisor in ("padded", "real") else None
        if any(a.dilation > 1 or (len(self.axes) == 3 and a.size < a.kernel) for a in self.axes):
            return None
        if (common := common_divisor(self.window, divisor)) is not None:
            return (True, common) if abs(common) < 2**24 else None
        if divisor == "padded" and all(axis.begin == axis.end for axis in self.axes):
            return True, None
        return (False, None) if divisor == "real" else None


class Form:
    """The shape and strides of an operand or a result, and its shape as a batch of images."""

    def __init__(self, window: Window, planes: Sequence[int], sizes: Sequence[int]) -> None:
        self.shape = self.image = (*planes, *sizes)
        if not (len(planes) == 1 and len(sizes) == 2) or window.channels_last:  # 2d needs no batch.
            batch = math.prod(planes[:-1]), math.prod(planes[-1:])
            self.image = (*batch, *[1] * (2 - len(sizes)), *sizes)
        self.strides = tuple(result_strides(self.shape, len(sizes), window.channels_last))
        self.is_image = self.image == self.shape
        self._is_rows = len(planes) == 2 and len(sizes) == 1

    def images(self, x: Tensor) -> Tensor:
        if self.is_image or x.shape == self.image:
            return x
        # A reshape of one image would give its batch a stride that suggests the other format.
        return x.unsqueeze(2) if self._is_rows else x.reshape(self.image)

    def result(self, images: Tensor) -> Tensor:
        if self.is_image or images.shape == self.shape:
            y = images
        elif self._is_rows and images.is_floating_point():  # Autograd may hold indices as they are.
            y = images.squeeze_(2)
        else:
            y = unsafe_view(images, self.shape)
        if y.stride() == self.strides:
            return y
        if not is_dense(y.shape, y.stride(), self.strides):
            return self.new(y).copy_(y)
        y.data = self.over(y.data)  # Only the strides of axes of one cell change.
        return y

    def new(self, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return like.new_empty_strided(self.shape, self.strides, dtype=dtype)

    def over(self, x: Tensor) -> Tensor:
        """The memory of a dense `x`, in this form."""
        return x.as_strided(self.shape, self.strides)

    def dense(self, x: Tensor) -> Tensor:
        """`x` or a copy, with its cells where this form has them."""
        if x.stride() == self.strides or is_dense(x.shape, x.stride(), self.strides):
            return x
        return self.new(x).copy_(x)


@functools.lru_cache(maxsize=512)
def kernels_for(window: Window, planes: tuple[int, ...]) -> Kernels | None:
    """None unless torch has kernels for just these windows, and each holds a cell."""
    axes = (Axis(1, 1, 1), *window.axes) if len(window.axes) == 1 else window.axes
    ceil = False if window.placement == "adaptive" else ceil_mode(axes)
    if (
        ceil is None
        or len(axes) > 3
        or window.placement not in ("sliding", "adaptive")
        or window.padding_mode
        or not window.is_box
        or window.may_be_empty()
    ):
        return None
    return Kernels(window, planes, axes, ceil)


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
    sizing = "ceil" if ceil else "floor"
    return output_size(axis.size, axis.span, axis.stride, axis.begin, axis.begin, sizing, False)


def row_maxima(x: Tensor, axis: Axis) -> Tensor:
    """The values along the last dimension. On a CPU, this kernel alone makes no indices."""
    rows = x if x.dim() in (2, 3) else x.reshape(-1, axis.size)
    y = torch.max_pool1d(
        rows, axis.kernel, axis.stride, axis.begin, axis.dilation, axis.out != outputs(axis, False)
    )
    return y if rows is x else unsafe_view(y, (*x.shape[:-1], axis.out))
