"""Pooling at any rank and along any axes, with every statistic.

`AnyRankOptions` adds `kernel_size`, `stride`, `padding` and the keywords to each signature.
"""

from typing import Unpack

from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.any_rank import AnyRankOptions, any_rank_windows
from poolgpu._arguments.request import Request
from poolgpu._ops.order import MAX, MEDIAN, MIN, MODE
from poolgpu._ops.ranks import Interpolation
from poolgpu._ops.smooth import STD, VAR, LogSumExp, Soft
from poolgpu._publish.functions import public

_DOC = """
Args:
    kernel_size: The window's size: an int, or one for each pooled axis. None is the shape of the
        footprint or, if there is none, of the pooled axes themselves.
    correction: The squared deviations of `n` cells are divided by `n - correction`.
"""


@public(_DOC)
def avg_pool(
    input: Tensor,
    *,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    weight: Tensor | None = None,
    **options: Unpack[AnyRankOptions],
) -> Request:
    """The mean of each window.

    >>> {name}(x, {kernel}).flatten()
    tensor([2.5000, 6.5000])
    """
    at = any_rank_windows(input, options, weight)
    return reducers.average(at, count_include_pad, divisor_override)


@public(_DOC)
def sum_pool(
    input: Tensor, *, weight: Tensor | None = None, **options: Unpack[AnyRankOptions]
) -> Request:
    """The sum of each window. Integers and bool give int64.

    >>> {name}(x, {kernel}).flatten()
    tensor([10., 26.])
    """
    return reducers.total(any_rank_windows(input, options, weight))


@public(_DOC)
def lp_pool(
    input: Tensor, norm_type: float, *, absolute: bool = False, **options: Unpack[AnyRankOptions]
) -> Request:
    """`sum(x ** p) ** (1 / p)` of each window.

    >>> {name}(x, 2, {kernel}).flatten()
    tensor([ 5.4772, 13.1909])
    """
    return reducers.norm(any_rank_windows(input, options), "norm_type", norm_type, absolute)


@public(_DOC)
def max_pool(
    input: Tensor, *, return_indices: bool = False, **options: Unpack[AnyRankOptions]
) -> Request:
    """The largest cell of each window.

    >>> {name}(x, {kernel}).flatten()
    tensor([4., 8.])
    """
    return reducers.order_statistic(any_rank_windows(input, options), MAX, return_indices)


@public(_DOC)
def min_pool(
    input: Tensor, *, return_indices: bool = False, **options: Unpack[AnyRankOptions]
) -> Request:
    """The smallest cell of each window.

    >>> {name}(x, {kernel}).flatten()
    tensor([1., 5.])
    """
    return reducers.order_statistic(any_rank_windows(input, options), MIN, return_indices)


@public(_DOC)
def median_pool(
    input: Tensor, *, return_indices: bool = False, **options: Unpack[AnyRankOptions]
) -> Request:
    """The lower middle value of each window.

    >>> {name}(x, {kernel}).flatten()
    tensor([2., 6.])
    """
    return reducers.order_statistic(any_rank_windows(input, options), MEDIAN, return_indices)


@public(_DOC)
def mode_pool(
    input: Tensor, *, return_indices: bool = False, **options: Unpack[AnyRankOptions]
) -> Request:
    """The most frequent value of each window, and the smallest of those that are as frequent.

    >>> {name}(x, {kernel}).flatten()
    tensor([1., 5.])
    """
    return reducers.order_statistic(any_rank_windows(input, options), MODE, return_indices)


@public(_DOC)
def quantile_pool(
    input: Tensor,
    q: float,
    *,
    interpolation: Interpolation = "linear",
    **options: Unpack[AnyRankOptions],
) -> Request:
    """The quantile `q` of each window, as `torch.quantile` gives it.

    Args:
        q: One number from 0 to 1. Among `n` sorted cells, the quantile lies at `q * (n - 1)`.
        interpolation: What lies between two cells: "linear", "midpoint", "lower", "higher" or
            "nearest". Integers and bool take only the last three.

    >>> {name}(x, 0.5, {kernel}).flatten()
    tensor([2.5000, 6.5000])
    """
    return reducers.quantile(any_rank_windows(input, options), q, interpolation)


@public(_DOC)
def var_pool(input: Tensor, *, correction: float = 1, **options: Unpack[AnyRankOptions]) -> Request:
    """The variance of each window, as `torch.var` gives it.

    >>> {name}(x, {kernel}).flatten()
    tensor([1.6667, 1.6667])
    """
    return reducers.variance(any_rank_windows(input, options), VAR, correction)


@public(_DOC)
def std_pool(input: Tensor, *, correction: float = 1, **options: Unpack[AnyRankOptions]) -> Request:
    """The standard deviation of each window, as `torch.std` gives it.

    >>> {name}(x, {kernel}).flatten()
    tensor([1.2910, 1.2910])
    """
    return reducers.variance(any_rank_windows(input, options), STD, correction)


@public(_DOC)
def logsumexp_pool(input: Tensor, **options: Unpack[AnyRankOptions]) -> Request:
    """`log(sum(exp(x)))` of each window, a smooth maximum.

    >>> {name}(x, {kernel}).flatten()
    tensor([4.4402, 8.4402])
    """
    at = any_rank_windows(input, options)
    return reducers.pool(LogSumExp(at.window), at)


@public(_DOC)
def soft_pool(input: Tensor, **options: Unpack[AnyRankOptions]) -> Request:
    """`sum(x * exp(x)) / sum(exp(x))` of each window, which lies between its mean and its maximum.

    >>> {name}(x, {kernel}).flatten()
    tensor([3.4927, 7.4927])
    """
    at = any_rank_windows(input, options)
    return reducers.pool(Soft(at.window), at)
