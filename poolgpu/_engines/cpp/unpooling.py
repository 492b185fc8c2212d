"""Binds unpooling and its gradient."""

import math

import torch
from torch import Tensor

from poolgpu._engines.cpp import library
from poolgpu._engines.cpp.layout import Layout
from poolgpu._engines.cpp.library import Kernel
from poolgpu._engines.cpp.walks import VISIT
from poolgpu._ops.unpooling import UnpoolAxes


def kernel(
    op: UnpoolAxes,
    planes: tuple[int, ...],
    dtype: torch.dtype,
    index_dtype: torch.dtype,
    is_backward: bool,
) -> Kernel:
    layout, values, cells = (
        Layout(op.window, planes),
        *map(math.prod, (op.window.outs, op.window.sizes)),
    )
    forms, places = (layout.windows(dtype), layout.cells(dtype)), layout.windows(index_dtype)
    given, made = forms[::-1] if is_backward else forms
    time = VISIT * math.prod(planes) * (2 * values + cells / 8)
    move = library.bound(
        "unpooling.cpp",
        (layout.samples, values, cells, layout.channels),
        3,
        time,
        BITS=f"uint{8 * dtype.itemsize}_t",
        INDEX=f"int{8 * index_dtype.itemsize}_t",
        TRANSPOSED=is_backward,
    )

    def run(x: Tensor, indices: Tensor) -> Tensor:
        x, indices, y = given.dense(x), places.dense(indices), made.new()
        move(x.data_ptr(), indices.data_ptr(), y.data_ptr())
        return y

    return Kernel(run, time)
