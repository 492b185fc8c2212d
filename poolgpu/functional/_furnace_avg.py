"""Average pooling in Furnace's spelling."""

from torch import Tensor

from poolgpu.functional import _reduce
from poolgpu.functional._arguments import Edges, Ints, Padding
from poolgpu.functional._public import public
from poolgpu.functional._spelling import any_rank_window, furnace_sizes, furnace_window


@public
def avgpool1d(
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
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The mean of each window over the last axis.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> avgpool1d(x, kernelSize=2)
    tensor([[[2.5000, 2.5000]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 1, sizes, edges)
    return _reduce.average(input, window, mask, count_include_pad, divisor_override)


@public
def avgpool2d(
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
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The mean of each window over the last two axes.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> avgpool2d(x, kernelSize=2)
    tensor([[[[2.5000]]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 2, sizes, edges)
    return _reduce.average(input, window, mask, count_include_pad, divisor_override)


@public
def avgpool3d(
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
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The mean of each window over the last three axes.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> avgpool3d(x, kernelSize=2)
    tensor([[[[[4.5000]]]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = furnace_window(input, 3, sizes, edges)
    return _reduce.average(input, window, mask, count_include_pad, divisor_override)


@public
def avgpool(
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
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The mean of each window over any number of axes.

    An int kernel pools every axis after the first two, and a kernel of n values the last n.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> avgpool(x, kernelSize=2)
    tensor([[[[2.5000]]]])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, dilation
    )
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = any_rank_window(input, sizes, edges)
    return _reduce.average(input, window, mask, count_include_pad, divisor_override)
