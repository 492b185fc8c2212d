"""Binds unpooling and its gradient."""

import math

import torch
from torch import Tensor

from poolgpu._engines.cpp import library
from poolgpu._engines.cpp.layout import Layout
from poolgpu._engines.cpp.library import Kernel
from poolgpu._engines.cpp.walks import VISIT
from poolgpu._ops.unpooling import Unpool


def kernel(
    op: Unpool,
    planes: tuple[int, ...],
    dtype: torch.dtype,
    index_dtype: torch.dtype,
    is_backward: bool,
) -> Kernel:
    layout, (axis,) = Layout(op.window, planes), op.window.axes
    forms, places = (layout.windows(dtype), layout.cells(dtype)), layout.windows(index_dtype)
    given, made = forms[::-1] if is_backward else forms
    time = VISIT * math.prod(planes) * (2 * axis.out + axis.size / 8)
    move = library.bound(
        "unpooling.cpp",
        (layout.samples, axis.out, axis.size, layout.channels),
        time,
        BITS=f"uint{8 * dtype.itemsize}_t",
        INDEX=f"int{8 * index_dtype.itemsize}_t",
        TRANSPOSED=is_backward,
    )

    def run(x: Tensor, indices: Tensor) -> Tensor:
        x, indices, y = given.dense(x), places.dense(indices), made.new(x)
        move(x.data_ptr(), indices.data_ptr(), y.data_ptr())
        return y

    return Kernel(run, time)
