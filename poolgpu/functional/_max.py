"""Max pooling in torch's spelling."""

from torch import Tensor

from poolgpu._core.order import MAX
from poolgpu.functional import _reduce
from poolgpu.functional._arguments import Edges, Ints, Padding, Sizes
from poolgpu.functional._public import public
from poolgpu.functional._reduce import Pooled
from poolgpu.functional._sliding import torch_window


@public
def max_pool1d(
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
    """The largest cell of each window over the last axis, with its index if asked.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> max_pool1d(x, 2)
    tensor([[[4., 3.]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 1, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MAX, mask, return_indices)


@public
def max_pool2d(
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
    """The largest cell of each window over the last two axes, with its index if asked.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> max_pool2d(x, 2)
    tensor([[[[4.]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 2, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MAX, mask, return_indices)


@public
def max_pool3d(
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
    """The largest cell of each window over the last three axes, with its index if asked.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> max_pool3d(x, 2)
    tensor([[[[[8.]]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 3, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MAX, mask, return_indices)


@public
def max_pool1d_with_indices(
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
) -> tuple[Tensor, Tensor]:
    """`max_pool1d` with its int64 indices, whatever `return_indices` says.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> max_pool1d_with_indices(x, 2)[1]
    tensor([[[1, 2]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 1, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MAX, mask, True)


@public
def max_pool2d_with_indices(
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
) -> tuple[Tensor, Tensor]:
    """`max_pool2d` with its int64 indices, whatever `return_indices` says.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> max_pool2d_with_indices(x, 2)[1]
    tensor([[[[1]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 2, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MAX, mask, True)


@public
def max_pool3d_with_indices(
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
) -> tuple[Tensor, Tensor]:
    """`max_pool3d` with its int64 indices, whatever `return_indices` says.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> max_pool3d_with_indices(x, 2)[1]
    tensor([[[[[7]]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 3, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.order_statistic(input, window, MAX, mask, True)
