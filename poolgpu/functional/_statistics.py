"""Pooling at any rank and along any axes, with every statistic."""

from typing import Any, Unpack, get_args

import torch
from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.any_rank import placed
from poolgpu._arguments.options import DilatedOptions, LpOptions
from poolgpu._arguments.reducers import Pooled
from poolgpu._checks.values import Ints, Padding, as_finite, bad_type, bad_value
from poolgpu._ops.order import MAX, MEDIAN, MIN, MODE, QUANTILE, Blend, OrderStatistic
from poolgpu._ops.ranks import Interpolation, Rank
from poolgpu._ops.reducer import FLOATS
from poolgpu._ops.smooth import STD, VAR, LogSumExp, Soft, Variance
from poolgpu._ops.sums import Sum
from poolgpu._publish.functions import public

__all__ = ["avg_pool", "lp_pool", "max_pool", "min_pool", "sum_pool"]
__all__ += ["median_pool", "mode_pool", "quantile_pool"]
__all__ += ["logsumexp_pool", "soft_pool", "std_pool", "var_pool"]

_DOC = """
Args:
    kernel_size: The window's size: an int, or one for each pooled axis. None is the shape of the
        footprint or, if there is none, of the pooled axes themselves.
    correction: The squared deviations of `n` cells are divided by `n - correction`.
"""
_INTERPOLATIONS = get_args(Interpolation)


def _as_rank(q: Any, interpolation: Any, x: Tensor) -> Rank:
    if isinstance(q, Tensor) and q.requires_grad and torch.is_grad_enabled():
        raise bad_value("q", q, "gets no gradient, so it cannot be learned. Detach it")
    if not 0 <= (share := as_finite("q", q)) <= 1:
        raise bad_value("q", q, "must be one number from 0 to 1")
    if not (isinstance(interpolation, str) and interpolation in _INTERPOLATIONS):
        refusal = bad_value if isinstance(interpolation, str) else bad_type
        raise refusal("interpolation", interpolation, f"expected one of {_INTERPOLATIONS}")
    rank = Rank(share, interpolation)  # type: ignore[arg-type]
    if rank.blends and x.dtype not in FLOATS:
        rule = f"needs a float input, not {x.dtype}. Use 'lower', 'higher' or 'nearest'"
        raise bad_type("interpolation", interpolation, rule)
    return rank


@public(_DOC)
def avg_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The mean of each window.

    >>> {name}(x, {kernel}).flatten()
    tensor([2.5000, 6.5000])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(reducers.average(x, window, options, count_include_pad, divisor_override))


@public(_DOC)
def sum_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The sum of each window. Integers and bool give int64.

    >>> {name}(x, {kernel}).flatten()
    tensor([10., 26.])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(reducers.pool(Sum(window), x, options))


@public(_DOC)
def lp_pool(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    **options: Unpack[LpOptions],
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` of each window.

    >>> {name}(x, 2, {kernel}).flatten()
    tensor([ 5.4772, 13.1909])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    absolute = options["absolute"]
    return view.restore(reducers.norm(x, window, "norm_type", norm_type, options, absolute))


@public(_DOC)
def max_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[DilatedOptions],
) -> Pooled:
    """The largest cell of each window.

    >>> {name}(x, {kernel}).flatten()
    tensor([4., 8.])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(reducers.order_statistic(x, window, MAX, options, return_indices))


@public(_DOC)
def min_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[DilatedOptions],
) -> Pooled:
    """The smallest cell of each window.

    >>> {name}(x, {kernel}).flatten()
    tensor([1., 5.])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(reducers.order_statistic(x, window, MIN, options, return_indices))


@public(_DOC)
def median_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[DilatedOptions],
) -> Pooled:
    """The lower middle value of each window.

    >>> {name}(x, {kernel}).flatten()
    tensor([2., 6.])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(reducers.order_statistic(x, window, MEDIAN, options, return_indices))


@public(_DOC)
def mode_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[DilatedOptions],
) -> Pooled:
    """The most frequent value of each window, and the smallest of those that are as frequent.

    >>> {name}(x, {kernel}).flatten()
    tensor([1., 5.])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(reducers.order_statistic(x, window, MODE, options, return_indices))


@public(_DOC)
def quantile_pool(
    input: Tensor,
    q: float,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    interpolation: str = "linear",
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The quantile `q` of each window, as `torch.quantile` gives it.

    Args:
        q: One number from 0 to 1. Among `n` sorted cells, the quantile lies at `q * (n - 1)`.
        interpolation: What lies between two cells: "linear", "midpoint", "lower", "higher" or
            "nearest". Integers and bool take only the last three.

    >>> {name}(x, 0.5, {kernel}).flatten()
    tensor([2.5000, 6.5000])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    rank = _as_rank(q, interpolation, x)
    op = (Blend if rank.blends else OrderStatistic)(window, QUANTILE, rank=rank)
    return view.restore(reducers.pool(op, x, options, None))


@public(_DOC)
def var_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    correction: float = 1,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The variance of each window, as `torch.var` gives it.

    >>> {name}(x, {kernel}).flatten()
    tensor([1.6667, 1.6667])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(
        reducers.pool(Variance(window, VAR, as_finite("correction", correction)), x, options)
    )


@public(_DOC)
def std_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    correction: float = 1,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The standard deviation of each window, as `torch.std` gives it.

    >>> {name}(x, {kernel}).flatten()
    tensor([1.2910, 1.2910])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(
        reducers.pool(Variance(window, STD, as_finite("correction", correction)), x, options)
    )


@public(_DOC)
def logsumexp_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """`log(sum(exp(x)))` of each window, a smooth maximum.

    >>> {name}(x, {kernel}).flatten()
    tensor([4.4402, 8.4402])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(reducers.pool(LogSumExp(window), x, options))


@public(_DOC)
def soft_pool(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    *,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """`sum(x * exp(x)) / sum(exp(x))` of each window, which lies between its mean and its maximum.

    >>> {name}(x, {kernel}).flatten()
    tensor([3.4927, 7.4927])
    """
    x, window, options, view = placed(input, kernel_size, stride, padding, dim, ceil_mode, options)
    return view.restore(reducers.pool(Soft(window), x, options))
