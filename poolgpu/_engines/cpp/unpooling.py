"""Binds unpooling and its gradient."""

import math

import torch
from torch import Tensor

from poolgpu._engines.cpp import library
from poolgpu._engines.cpp.layout import Form, Layout
from poolgpu._engines.cpp.library import Kernel
from poolgpu._engines.cpp.walks import VISIT
from poolgpu._ops.tensors import result_strides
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
    types = {"BITS": f"uint{8 * dtype.itemsize}_t", "INDEX": f"int{8 * index_dtype.itemsize}_t"}
    move, move_planar = (
        library.bound(
            "unpooling.cpp",
            (layout.samples, values, cells, layout.channels, is_planar),
            3,
            time,
            TRANSPOSED=is_backward,
            **types,
        )
        for is_planar in (0, 1)
    )
    # Backward reads few of its cells, so a gradient in the other layout is not worth a copy.
    planar = Form(given.shape, result_strides(given.shape, 0, False), dtype)
    may_be_planar = is_backward and layout.channels > 1

    def run(x: Tensor, indices: Tensor) -> Tensor:
        form, function = (
            (planar, move_planar) if may_be_planar and x.is_contiguous() else (given, move)
        )
        x, indices, y = form.dense(x), places.dense(indices), made.new()
        function(x.data_ptr(), indices.data_ptr(), y.data_ptr())
        return y

    return Kernel(run, time)
