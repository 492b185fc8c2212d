"""Lp pooling in torch's spelling."""

from torch import Tensor

from poolgpu.functional import _reduce
from poolgpu.functional._arguments import Edges, Ints, Padding, Sizes
from poolgpu.functional._public import public
from poolgpu.functional._sliding import torch_window


@public
def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
    absolute: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over the last axis; of `abs(x)` if `absolute`.

    >>> import torch
    >>> x = torch.tensor([[[3.0, 4.0, 6.0, 8.0]]])
    >>> lp_pool1d(x, 2, 2).round(decimals=3)
    tensor([[[ 5., 10.]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 1, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.norm(input, window, "norm_type", norm_type, mask, absolute)


@public
def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
    absolute: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over the last two axes; of `abs(x)` if `absolute`.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 2.0], [2.0, 4.0]]]])
    >>> lp_pool2d(x, 2, 2).round(decimals=3)
    tensor([[[[5.]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 2, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.norm(input, window, "norm_type", norm_type, mask, absolute)


@public
def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: str | None = None,
    padding_value: float = 0,
    mask: Tensor | None = None,
    exact_fit: bool = False,
    absolute: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over the last three axes; of `abs(x)` if `absolute`.

    >>> import torch
    >>> x = torch.tensor([1.0, 2, 2, 4, 0, 0, 0, 0]).view(1, 1, 2, 2, 2)
    >>> lp_pool3d(x, 2, 2).round(decimals=3)
    tensor([[[[[5.]]]]])
    """
    edges = Edges(ceil_mode, padding_mode, padding_value, exact_fit)
    window = torch_window(input, 3, Sizes(kernel_size, stride, padding, dilation), edges)
    return _reduce.norm(input, window, "norm_type", norm_type, mask, absolute)
