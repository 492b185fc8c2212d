"""Pooling over sliding windows, in torch's spelling."""

from typing import Unpack

from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.options import DilatedOptions, Options, TorchLpOptions
from poolgpu._arguments.reducers import Pooled
from poolgpu._arguments.sliding import torch_window
from poolgpu._checks.values import Ints, Padding, Sizes
from poolgpu._ops.order import MAX, MEDIAN, MIN
from poolgpu._ops.sums import Sum
from poolgpu._publish.functions import at_each_rank, at_rank, public

__all__ = ["avg_pool1d", "avg_pool2d", "avg_pool3d"]
__all__ += ["sum_pool1d", "sum_pool2d", "sum_pool3d"]
__all__ += ["lp_pool1d", "lp_pool2d", "lp_pool3d"]
__all__ += ["max_pool1d", "max_pool2d", "max_pool3d"]
__all__ += ["max_pool1d_with_indices", "max_pool2d_with_indices", "max_pool3d_with_indices"]
__all__ += ["min_pool1d", "min_pool2d", "min_pool3d"]
__all__ += ["median_pool1d", "median_pool2d", "median_pool3d"]


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The mean of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([2.5000, 6.5000])
    """
    sizes = Sizes(kernel_size, stride, padding, options["dilation"], ceil_mode)
    window = torch_window(input, rank, sizes, options)
    return reducers.average(input, window, options, count_include_pad, divisor_override)


avg_pool2d, avg_pool3d = at_rank(_avg_pool, "avg_pool2d"), at_rank(_avg_pool, "avg_pool3d")


# In 1d, torch has no `divisor_override`.
@public(_avg_pool.__doc__ or "")
def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The mean of each window over the last axis."""
    return _avg_pool(
        1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, **options
    )


def _sum_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The sum of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([10., 26.])
    """
    sizes = Sizes(kernel_size, stride, padding, options["dilation"], ceil_mode)
    return reducers.pool(Sum(torch_window(input, rank, sizes, options)), input, options)


sum_pool1d, sum_pool2d, sum_pool3d = at_each_rank(_sum_pool, "sum_pool{}d")


def _lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    **options: Unpack[TorchLpOptions],
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` of each window over {axes}.

    >>> {name}(x, 2, {kernel}).flatten()
    tensor([ 5.4772, 13.1909])
    """
    sizes = Sizes(kernel_size, stride, options["padding"], options["dilation"], ceil_mode)
    window = torch_window(input, rank, sizes, options)
    return reducers.norm(input, window, "norm_type", norm_type, options, options["absolute"])


lp_pool1d, lp_pool2d, lp_pool3d = at_each_rank(_lp_pool, "lp_pool{}d")


def _max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[Options],
) -> Pooled:
    """The largest cell of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([4., 8.])
    """
    sizes = Sizes(kernel_size, stride, padding, dilation, ceil_mode)
    window = torch_window(input, rank, sizes, options)
    return reducers.order_statistic(input, window, MAX, options, return_indices)


max_pool1d, max_pool2d, max_pool3d = at_each_rank(_max_pool, "max_pool{}d")


def _max_pool_with_indices(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor]:
    """Max pooling over {axes}, with indices whatever `return_indices` says.

    >>> {name}(x, {kernel})[1].flatten()
    tensor([1, 4])
    """
    return _max_pool(
        rank, input, kernel_size, stride, padding, dilation, ceil_mode, True, **options
    )


max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = at_each_rank(
    _max_pool_with_indices, "max_pool{}d_with_indices"
)


def _min_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[Options],
) -> Pooled:
    """The smallest cell of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([1., 5.])
    """
    sizes = Sizes(kernel_size, stride, padding, dilation, ceil_mode)
    window = torch_window(input, rank, sizes, options)
    return reducers.order_statistic(input, window, MIN, options, return_indices)


min_pool1d, min_pool2d, min_pool3d = at_each_rank(_min_pool, "min_pool{}d")


def _median_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The lower middle value of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([2., 6.])
    """
    sizes = Sizes(kernel_size, stride, padding, options["dilation"], ceil_mode)
    window = torch_window(input, rank, sizes, options)
    return reducers.order_statistic(input, window, MEDIAN, options)


median_pool1d, median_pool2d, median_pool3d = at_each_rank(_median_pool, "median_pool{}d")
