"""Max pooling in Furnace's spelling, whose indices are int32."""

from torch import Tensor

from poolgpu._core.order import MAX
from poolgpu.functional import _reduce
from poolgpu.functional._arguments import Edges, Ints, Padding
from poolgpu.functional._public import public
from poolgpu.functional._reduce import FURNACE_INDICES, Pooled
from poolgpu.functional._spelling import any_rank_window, furnace_sizes, furnace_window


@public
def maxpool1d(
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Pooled:
    """The largest cell of each window over the last axis, with its index if asked.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> maxpool1d(x, kernelSize=2)
    tensor([[[4., 3.]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 1, sizes, edges)
    return _reduce.order_statistic(input, window, MAX, mask, return_indices, FURNACE_INDICES)


@public
def maxpool2d(
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Pooled:
    """The largest cell of each window over the last two axes, with its index if asked.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> maxpool2d(x, kernelSize=2)
    tensor([[[[4.]]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 2, sizes, edges)
    return _reduce.order_statistic(input, window, MAX, mask, return_indices, FURNACE_INDICES)


@public
def maxpool3d(
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Pooled:
    """The largest cell of each window over the last three axes, with its index if asked.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> maxpool3d(x, kernelSize=2)
    tensor([[[[[8.]]]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 3, sizes, edges)
    return _reduce.order_statistic(input, window, MAX, mask, return_indices, FURNACE_INDICES)


@public
def maxpool(
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Pooled:
    """The largest cell of each window over any number of axes, with its index if asked.

    An int kernel pools every axis after the first two, and a kernel of n values the last n.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> maxpool(x, kernelSize=2)
    tensor([[[[4.]]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = any_rank_window(input, sizes, edges)
    return _reduce.order_statistic(input, window, MAX, mask, return_indices, FURNACE_INDICES)


@public
def maxpool1di(
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> tuple[Tensor, Tensor]:
    """`maxpool1d` and its int32 indices, flat within a plane.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> maxpool1di(x, kernelSize=2)[1]
    tensor([[[1, 2]]], dtype=torch.int32)
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 1, sizes, edges)
    return _reduce.order_statistic(input, window, MAX, mask, True, FURNACE_INDICES)


@public
def maxpool2di(
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> tuple[Tensor, Tensor]:
    """`maxpool2d` and its int32 indices, flat within a plane.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> maxpool2di(x, kernelSize=2)[1]
    tensor([[[[1]]]], dtype=torch.int32)
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 2, sizes, edges)
    return _reduce.order_statistic(input, window, MAX, mask, True, FURNACE_INDICES)


@public
def maxpool3di(
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> tuple[Tensor, Tensor]:
    """`maxpool3d` and its int32 indices, flat within a plane.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> maxpool3di(x, kernelSize=2)[1]
    tensor([[[[[7]]]]], dtype=torch.int32)
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 3, sizes, edges)
    return _reduce.order_statistic(input, window, MAX, mask, True, FURNACE_INDICES)
