"""Lp pooling in Furnace's spelling."""

from torch import Tensor

from poolgpu.functional import _reduce
from poolgpu.functional._arguments import Edges, Ints, Padding
from poolgpu.functional._public import public
from poolgpu.functional._spelling import any_rank_window, furnace_sizes, furnace_window


@public
def lppool1d(
    input: Tensor,
    p: float,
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
    absolute: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over the last axis; of `abs(x)` if `absolute`.

    >>> import torch
    >>> x = torch.tensor([[[3.0, 4.0, 6.0, 8.0]]])
    >>> lppool1d(x, 2, kernelSize=2).round(decimals=3)
    tensor([[[ 5., 10.]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 1, sizes, edges)
    return _reduce.norm(input, window, "p", p, mask, absolute)


@public
def lppool2d(
    input: Tensor,
    p: float,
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
    absolute: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over the last two axes; of `abs(x)` if `absolute`.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 2.0], [2.0, 4.0]]]])
    >>> lppool2d(x, 2, kernelSize=2).round(decimals=3)
    tensor([[[[5.]]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 2, sizes, edges)
    return _reduce.norm(input, window, "p", p, mask, absolute)


@public
def lppool3d(
    input: Tensor,
    p: float,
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
    absolute: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over the last three axes; of `abs(x)` if `absolute`.

    >>> import torch
    >>> x = torch.tensor([1.0, 2, 2, 4, 0, 0, 0, 0]).view(1, 1, 2, 2, 2)
    >>> lppool3d(x, 2, kernelSize=2).round(decimals=3)
    tensor([[[[[5.]]]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 3, sizes, edges)
    return _reduce.norm(input, window, "p", p, mask, absolute)


@public
def lppool(
    input: Tensor,
    p: float,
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
    absolute: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over any number of axes; of `abs(x)` if `absolute`.

    An int kernel pools every axis after the first two, and a kernel of n values the last n.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 2.0], [2.0, 4.0]]]])
    >>> lppool(x, 2, kernelSize=2).round(decimals=3)
    tensor([[[[5.]]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = any_rank_window(input, sizes, edges)
    return _reduce.norm(input, window, "p", p, mask, absolute)
