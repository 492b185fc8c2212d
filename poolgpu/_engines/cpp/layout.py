"""How the kernels see an op's tensors: dense, in the shape `(samples, *axes, channels)`."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from poolgpu._engines.base import DeclinedError
from poolgpu._ops.geometry.window import Axis, Window, whole_axis
from poolgpu._ops.tensors import is_dense, result_strides
from poolgpu._platform.pages import HUGE_PAGES_BYTES, on_huge_pages

MOST_COPIED = 30 << 20
"""The bytes of an input that is not dense, past which an engine that takes chunks gets it."""
_HOST = torch.device("cpu")
_PLACEMENTS = {"sliding": 0, "adaptive": 1, "listed": 2}


class Form:
    """The shape, strides and dtype of an operand or a result."""

    def __init__(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> None:
        self.shape, self.strides, self.dtype = tuple(shape), tuple(strides), dtype
        make = partial(torch.empty_strided, self.shape, self.strides, dtype=dtype, device=_HOST)
        is_large = math.prod(shape) * dtype.itemsize >= HUGE_PAGES_BYTES
        self.new: Callable[[], Tensor] = (lambda: on_huge_pages(make())) if is_large else make

    def swapped(self) -> "Form":
        """The same memory, with its first two dimensions swapped."""
        (a, b, *sizes), (of_a, of_b, *strides) = self.shape, self.strides
        return Form((b, a, *sizes), (of_b, of_a, *strides), self.dtype)

    def dense(self, x: Tensor, most: float = math.inf) -> Tensor:
        """`x` or a copy of up to `most` bytes. A kernel trusts it to have all these cells."""
        if not (x.shape == self.shape and x.is_cpu and x.data_ptr()):
            raise DeclinedError
        if x.dtype is self.dtype and (
            x.stride() == self.strides or is_dense(self.shape, x.stride(), self.strides)
        ):
            return x
        if x.nbytes > most:
            raise DeclinedError
        return self.new().copy_(x)


class Layout:
    """Windows over some `planes`."""

    def __init__(self, window: Window, planes: tuple[int, ...]) -> None:
        self.window, self.planes = window.trimmed(), planes
        self.channels = planes[-1] if window.channels_last else 1
        self.samples = math.prod(planes) // self.channels
        self.axes = (whole_axis(self.window.cells),) if self.window.is_whole() else self.window.axes

    def form(self, sizes: Sequence[int], dtype: torch.dtype) -> Form:
        shape = *self.planes, *sizes
        return Form(shape, result_strides(shape, len(sizes), self.window.channels_last), dtype)

    def cells(self, dtype: torch.dtype) -> Form:
        return self.form(self.window.sizes, dtype)

    def windows(self, dtype: torch.dtype) -> Form:
        return self.form(self.window.outs, dtype)

    def geometry(self) -> list[int]:
        """`Geometry` of `windows.h`."""
        return [self.samples, self.channels, *self.packed(self.axes)]

    def packed(self, axes: Sequence[Axis]) -> list[int]:
        """Three of `Axis` of `windows.h`."""
        unused = [0, *Axis(1, 1, 1)[:6]] * (3 - len(axes))
        return unused + [n for a in axes for n in (_PLACEMENTS[self.window.placement], *a[:6])]


def is_plain(window: Window) -> bool:
    """Whether the windows are boxes on up to three axes, and each holds a cell."""
    is_box = window.is_box and window.padding_mode is None and window.placement in _PLACEMENTS
    return is_box and len(window.axes) <= 3 and not window.may_be_empty()
