"""Average and sum pooling in torch's spelling."""

from torch import Tensor

from poolgpu._core.sums import Sum
from poolgpu.functional import _reduce
from poolgpu.functional._arguments import Edges, Ints, Padding, Sizes
from poolgpu.functional._public import public
from poolgpu.functional._sliding import torch_window


@public
def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The mean of each window over the last axis.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> avg_pool1d(x, 2)
    tensor([[[2.5000, 2.5000]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 1, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.average(input, window, mask, count_include_pad)


@public
def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The mean of each window over the last two axes.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> avg_pool2d(x, 2)
    tensor([[[[2.5000]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 2, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.average(input, window, mask, count_include_pad, divisor_override)


@public
def avg_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The mean of each window over the last three axes.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> avg_pool3d(x, 2)
    tensor([[[[[4.5000]]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 3, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.average(input, window, mask, count_include_pad, divisor_override)


@public
def sum_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The sum of each window over the last axis.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> sum_pool1d(x, 2)
    tensor([[[5., 5.]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 1, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.pool(Sum(window), input, mask)


@public
def sum_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The sum of each window over the last two axes.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> sum_pool2d(x, 2)
    tensor([[[[10.]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 2, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.pool(Sum(window), input, mask)


@public
def sum_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Tensor:
    """The sum of each window over the last three axes.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> sum_pool3d(x, 2)
    tensor([[[[[36.]]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 3, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.pool(Sum(window), input, mask)
