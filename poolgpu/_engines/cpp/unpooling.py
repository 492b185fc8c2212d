"""Binds unpooling and its gradient."""

import math

import torch
from torch import Tensor

from poolgpu._engines.cpp import library
from poolgpu._engines.cpp.layout import Layout
from poolgpu._engines.cpp.library import Function, Kernel
from poolgpu._engines.cpp.walks import VISIT
from poolgpu._ops.unpooling import UnpoolAxes


def kernel(
    op: UnpoolAxes,
    planes: tuple[int, ...],
    dtype: torch.dtype,
    index_dtype: torch.dtype,
    is_backward: bool,
) -> Kernel:
    window, layout = op.window, Layout(op.window, planes)
    values, cells = math.prod(window.outs), math.prod(window.sizes)
    forms, places = (layout.windows(dtype), layout.cells(dtype)), layout.windows(index_dtype)
    given, made = forms[::-1] if is_backward else forms
    time = VISIT * math.prod(planes) * (2 * values + cells / 8)
    types = {"BITS": f"uint{8 * dtype.itemsize}_t", "INDEX": f"int{8 * index_dtype.itemsize}_t"}

    def bound(interleaved: int) -> Function:
        plan = layout.samples, values, cells, layout.channels, interleaved
        return library.bound("unpooling.cpp", plan, 3, time, TRANSPOSED=is_backward, **types)

    # Backward reads few of its cells, so a gradient in the other layout is not worth a copy.
    flipped = Layout(window._replace(channels_last=not window.channels_last), planes)
    ways = {given.strides: (given, bound(layout.channels))}
    if is_backward:
        ways.setdefault((other := flipped.cells(dtype)).strides, (other, bound(flipped.channels)))

    def run(x: Tensor, indices: Tensor) -> Tensor:
        form, move = ways.get(x.stride()) or ways[given.strides]
        x, indices, y = form.dense(x), places.dense(indices), made.new()
        move(x.data_ptr(), indices.data_ptr(), y.data_ptr())
        return y

    return Kernel(run, time)
