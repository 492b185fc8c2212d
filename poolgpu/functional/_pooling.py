"""Pooling over sliding windows, in torch's spelling."""

from typing import Unpack

from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.options import DilatedOptions, Options
from poolgpu._arguments.request import Request
from poolgpu._arguments.sliding import torch_windows
from poolgpu._checks.values import Ints, Padding, Sizes
from poolgpu._ops.order import MAX, MEDIAN, MIN
from poolgpu._publish.functions import at_each_rank, publish

_WITH_INDICES = """Max pooling over {axes}, with indices whatever `return_indices` says.

>>> {name}(x, {kernel})[1].flatten()
tensor([1, 4])
"""


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    weight: Tensor | None = None,
    **options: Unpack[DilatedOptions],
) -> Request:
    """The mean of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([2.5000, 6.5000])
    """
    sizes = Sizes(kernel_size, stride, padding, options["dilation"], ceil_mode)
    at = torch_windows(input, rank, sizes, options)._replace(weight=weight)
    return reducers.average(at, count_include_pad, divisor_override)


avg_pool1d = publish(_avg_pool, "avg_pool1d", without=["divisor_override"])  # As in torch.
avg_pool2d, avg_pool3d = at_each_rank(_avg_pool, "avg_pool{}d", ranks=(2, 3))


def _sum_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    *,
    weight: Tensor | None = None,
    **options: Unpack[DilatedOptions],
) -> Request:
    """The sum of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([10., 26.])
    """
    sizes = Sizes(kernel_size, stride, padding, options["dilation"], ceil_mode)
    return reducers.total(torch_windows(input, rank, sizes, options)._replace(weight=weight))


sum_pool1d, sum_pool2d, sum_pool3d = at_each_rank(_sum_pool, "sum_pool{}d")


def _lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    absolute: bool = False,
    **options: Unpack[DilatedOptions],
) -> Request:
    """`sum(x ** p) ** (1 / p)` of each window over {axes}.

    >>> {name}(x, 2, {kernel}).flatten()
    tensor([ 5.4772, 13.1909])
    """
    sizes = Sizes(kernel_size, stride, padding, options["dilation"], ceil_mode)
    at = torch_windows(input, rank, sizes, options)
    return reducers.norm(at, "norm_type", norm_type, absolute)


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
) -> Request:
    """The largest cell of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([4., 8.])
    """
    sizes = Sizes(kernel_size, stride, padding, dilation, ceil_mode)
    return reducers.order_statistic(torch_windows(input, rank, sizes, options), MAX, return_indices)


max_pool1d, max_pool2d, max_pool3d = at_each_rank(_max_pool, "max_pool{}d")
max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = at_each_rank(
    _max_pool, "max_pool{}d_with_indices", _WITH_INDICES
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
) -> Request:
    """The smallest cell of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([1., 5.])
    """
    sizes = Sizes(kernel_size, stride, padding, dilation, ceil_mode)
    return reducers.order_statistic(torch_windows(input, rank, sizes, options), MIN, return_indices)


min_pool1d, min_pool2d, min_pool3d = at_each_rank(_min_pool, "min_pool{}d")


def _median_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    **options: Unpack[DilatedOptions],
) -> Request:
    """The lower middle value of each window over {axes}.

    >>> {name}(x, {kernel}).flatten()
    tensor([2., 6.])
    """
    sizes = Sizes(kernel_size, stride, padding, options["dilation"], ceil_mode)
    return reducers.order_statistic(torch_windows(input, rank, sizes, options), MEDIAN)


median_pool1d, median_pool2d, median_pool3d = at_each_rank(_median_pool, "median_pool{}d")
