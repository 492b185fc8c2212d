"""Min and median pooling."""

from torch import Tensor

from poolgpu._core.order import MEDIAN, MIN
from poolgpu.functional import _reduce
from poolgpu.functional._arguments import Edges, Ints, Padding, Sizes
from poolgpu.functional._public import public
from poolgpu.functional._reduce import Pooled
from poolgpu.functional._sliding import torch_window


@public
def min_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Pooled:
    """The smallest cell of each window over the last axis, with its index if asked.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> min_pool1d(x, 2)
    tensor([[[1., 2.]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 1, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MIN, mask, return_indices)


@public
def min_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Pooled:
    """The smallest cell of each window over the last two axes, with its index if asked.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> min_pool2d(x, 2)
    tensor([[[[1.]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 2, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MIN, mask, return_indices)


@public
def min_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
) -> Pooled:
    """The smallest cell of each window over the last three axes, with its index if asked.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> min_pool3d(x, 2)
    tensor([[[[[1.]]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 3, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MIN, mask, return_indices)


@public
def median_pool1d(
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
    """The lower middle value of each window over the last axis.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> median_pool1d(x, 2)
    tensor([[[1., 2.]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 1, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MEDIAN, mask)


@public
def median_pool2d(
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
    """The lower middle value of each window over the last two axes.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> median_pool2d(x, 2)
    tensor([[[[2.]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 2, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MEDIAN, mask)


@public
def median_pool3d(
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
    """The lower middle value of each window over the last three axes.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> median_pool3d(x, 2)
    tensor([[[[[4.]]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 3, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MEDIAN, mask)
