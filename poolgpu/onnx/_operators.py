"""ONNX's pooling operators as functions."""

from collections.abc import Sequence
from typing import Unpack

import torch
from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.axes import GlobalOptions, whole_axes
from poolgpu._arguments.options import defaults
from poolgpu._arguments.request import Request, as_channels_last, reshaped, unviewed
from poolgpu._arguments.unpooling import INDEX_DTYPES, check_indices, with_traced_shape
from poolgpu._checks.bounds import CELL_LIMIT
from poolgpu._checks.limits import check_below, product
from poolgpu._checks.operands import check_dtype, is_channels_last, shape_of, spatial_dims
from poolgpu._checks.values import bad_value, listed
from poolgpu._checks.windows import unpooled_length
from poolgpu._dispatch.sharded import flattened
from poolgpu._ops.geometry.window import indexed_window
from poolgpu._ops.order import MAX, Numbering
from poolgpu._ops.reducer import FLOATS, ORDERED, SUMMABLE
from poolgpu._ops.unpooling import Unpool
from poolgpu._publish.functions import public
from poolgpu.onnx._arrays import Data, as_tensor, like
from poolgpu.onnx._attributes import (
    WindowAttributes,
    as_switch,
    axis_values,
    onnx_windows,
    pad_pairs,
)

_ARGUMENTS = """
Args:
    x: A tensor or a numpy array. The result is of the same kind.
    kernel_shape: The window's size along each pooled axis.
    strides: The step between windows along each pooled axis. None means 1.
    pads: The padding at the start of each pooled axis, and then at the end of each.
    auto_pad: "NOTSET" uses `pads`, and "VALID" pads nothing. "SAME_UPPER" and "SAME_LOWER" give
        `ceil(L / stride)` outputs, with an odd cell of padding at the end or at the start.
    dilations: The step between a window's cells along each pooled axis. None means 1.
    storage_order: 0 counts the indices in row-major order, and 1 in column-major order.
    return_indices: Return `(values, indices)`.
"""
_SLIDING = """
Shape:
    `x` is `(batch, channels, *axes)`. In the output, a pooled axis of `L` cells has
    `floor((L + begin + end - dilation * (kernel - 1) - 1) / stride) + 1` cells.
"""
_GLOBAL = """
Shape:
    `x` is `(batch, channels, *axes)`. In the output, each of those axes has size 1.
"""
_EVERY_AXIS: GlobalOptions = defaults(GlobalOptions)


def _input(x: Data, dtypes: Sequence[torch.dtype]) -> Tensor:
    """`x` as a tensor, checked here so that an error calls it by ONNX's name."""
    tensor = as_tensor("x", x)
    spatial_dims("x", tensor)
    check_dtype("x", tensor, dtypes)
    return tensor


@public(_ARGUMENTS, _SLIDING)
def average_pool(
    x: Data, *, count_include_pad: int = 0, **options: Unpack[WindowAttributes]
) -> Request:
    """ONNX's AveragePool. `strides` default to 1, and padding does not count.

    >>> x = torch.tensor([[[2.0, 4.0, 6.0]]])
    >>> {name}(x, kernel_shape=[2], pads=[1, 0])
    tensor([[[2., 3., 5.]]])
    """
    at = onnx_windows(_input(x, SUMMABLE), options)
    return like(x, reducers.average(at, as_switch("count_include_pad", count_include_pad)))


@public(_ARGUMENTS, _SLIDING)
def max_pool(
    x: Data,
    *,
    storage_order: int = 0,
    return_indices: bool = False,
    **options: Unpack[WindowAttributes],
) -> Request:
    """ONNX's MaxPool. Its indices are flat over the whole tensor.

    >>> x = torch.tensor([[[1.0, 2.0, 3.0, 4.0, 5.0]]])
    >>> {name}(x, kernel_shape=[2], strides=[2], auto_pad="SAME_LOWER")
    tensor([[[1., 3., 5.]]])
    """
    at = onnx_windows(_input(x, ORDERED), options)
    numbering = Numbering(64, as_switch("storage_order", storage_order), whole_tensor=True)
    if return_indices:
        _check_flat("x", at.x, shape_of("x", at.x))
    return like(x, reducers.order_statistic(at, MAX, return_indices, numbering))


@public(_ARGUMENTS, _SLIDING)
def lp_pool(x: Data, *, p: float = 2, **options: Unpack[WindowAttributes]) -> Request:
    """ONNX's LpPool, the true norm of each window.

    >>> x = torch.tensor([[[-3.0, 4.0]]])
    >>> {name}(x, kernel_shape=[2], p=1).round(decimals=3)
    tensor([[[7.]]])
    """
    return like(x, reducers.norm(onnx_windows(_input(x, FLOATS), options), "p", p))


@public(_ARGUMENTS, _GLOBAL)
def global_average_pool(x: Data) -> Request:
    """ONNX's GlobalAveragePool.

    >>> {name}(x)
    tensor([[[[4.5000]]]])
    """
    return like(x, reducers.average(whole_axes(_input(x, FLOATS), _EVERY_AXIS)))


@public(_ARGUMENTS, _GLOBAL)
def global_max_pool(x: Data) -> Request:
    """ONNX's GlobalMaxPool.

    >>> {name}(x)
    tensor([[[[8.]]]])
    """
    return like(x, reducers.order_statistic(whole_axes(_input(x, ORDERED), _EVERY_AXIS), MAX))


@public(_ARGUMENTS, _GLOBAL)
def global_lp_pool(x: Data, *, p: float = 2) -> Request:
    """ONNX's GlobalLpPool.

    >>> x = torch.tensor([[[-3.0, 4.0]]])
    >>> {name}(x).round(decimals=3)
    tensor([[[5.]]])
    """
    return like(x, reducers.norm(whole_axes(_input(x, FLOATS), _EVERY_AXIS), "p", p))


@public(_ARGUMENTS)
def max_unpool(
    x: Data,
    indices: Data,
    output_shape: Data | Sequence[int] | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> Request:
    """ONNX's MaxUnpool: zeros, with each value of `x` put at its index.

    Args:
        indices: Where each value goes, counted flat over the whole output.
        output_shape: The output's full shape. If it is given, `pads` has no effect.

    Shape:
        `x` and `indices` are `(batch, channels, *axes)`. Without `output_shape`, a pooled axis of
        `L` cells grows to `(L - 1) * stride + kernel - begin - end`.

    >>> x, indices = torch.tensor([[[1.0], [2.0]]]), torch.tensor([[[1], [2]]])
    >>> {name}(x, indices, kernel_shape=[2])
    tensor([[[0., 1.],
             [2., 0.]]])
    """
    tensor, places = _input(x, ORDERED), as_tensor("indices", indices)
    shape = shape_of("x", tensor)
    rank = len(shape) - 2
    check_indices(places, tensor, shape, INDEX_DTYPES)
    kernel = axis_values("kernel_shape", kernel_shape, rank, 1)
    steps = axis_values("strides", strides, rank, 1, default=1)
    pairs = pad_pairs(pads, rank)
    if output_shape is None:
        outs = [
            unpooled_length(shape[2 + i], kernel[i], steps[i], sum(pairs[i])) for i in range(rank)
        ]
        if any(out < 0 for out in outs):
            raise bad_value("pads", pads, f"leaves no output: its axes would be {tuple(outs)}")
        full = [shape[0], shape[1], *outs]
        cells = _check_flat("kernel_shape", kernel_shape, full)
    else:
        given = listed(output_shape)
        full = axis_values("output_shape", given, len(shape), 0)
        cells = _check_flat("output_shape", given, full)
    op = Unpool(indexed_window(cells, _check_flat("x", tensor, shape), channels_last=False))
    values = with_traced_shape(tensor, places)
    operands = flattened(values, 0)[None, None], flattened(places, 0)[None, None]
    request = Request(op, operands).then(lambda y: reshaped(y, full))
    if rank > 1 and is_channels_last(tensor, shape, rank):
        # The indices count in row-major order, so the result is made channels_last afterwards.
        request = request.then(lambda y: unviewed(as_channels_last(y)))
    return like(x, request)


def _check_flat(name: str, argument: object, shape: Sequence[int]) -> int:
    cells = product(shape)
    check_below(name, argument, "the size of a tensor with flat indices", cells, CELL_LIMIT)
    return cells
