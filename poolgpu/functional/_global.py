"""Pooling of whole axes."""

import math
from typing import Any

from torch import Tensor

from poolgpu._arguments import axes, reducers
from poolgpu._arguments.reducers import Pooled, masked
from poolgpu._checks.limits import check_axis_count
from poolgpu._checks.operands import check_dtype, shape_of, spatial_rank
from poolgpu._checks.values import Ints, as_flag, as_real, bad_value
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.norms import Norm
from poolgpu._ops.order import MAX, MIN
from poolgpu._ops.reducer import FLOATS, Reducer
from poolgpu._ops.sums import Sum
from poolgpu._platform.recorders import live
from poolgpu._publish.functions import public

__all__ = ["gem_pool", "global_avg_pool", "global_lp_pool"]
__all__ += ["global_max_pool", "global_min_pool", "global_sum_pool"]

_DOC = """
Args:
    dim: The axes to pool: an int or a sequence. None is every axis after the first two.
    keepdim: Keep the pooled axes in the output.

Shape:
    The input is `(batch, channels, *axes)`, or has any shape if `dim` is given. In the output the
    pooled axes have size 1, or are gone if `keepdim` is false.
"""


def _whole(
    x: Tensor,
    dim: Any,
    keepdim: object,
    mask: Tensor | None,
    is_ordered: bool = False,
    may_merge: bool = True,
) -> tuple[axes.Moved, Window, bool]:
    """The view, its one window, and `keepdim`. The axes' order counts only if it `is_ordered`."""
    shape = shape_of("input", x)
    ndim = len(shape)
    if dim is None:
        dims = list(range(ndim - spatial_rank("input", x, shape), ndim))
        check_axis_count("input", x, len(dims))
    else:
        dims = axes.named_dims(x, ndim, dim)
    view = axes.moved(x, dims if is_ordered else sorted(dims), mask, may_merge)
    return view, view.whole_window([shape[each] for each in view.dims]), as_flag("keepdim", keepdim)


def _extreme(
    reducer: Reducer, x: Tensor, dim: Any, keepdim: bool, mask: Tensor | None, return_indices: bool
) -> Pooled:
    view, window, keepdim = _whole(x, dim, keepdim, mask, is_ordered=True)
    pooled = reducers.order_statistic(view.x, window, reducer, masked(view.mask), return_indices)
    return view.restore(pooled, keepdim)


def _channel_exponent(p: Tensor, x: Tensor, kept: list[int]) -> Tensor:
    """`p` shaped to broadcast over the planes. The channels are axis 1, or the last axis kept."""
    shape = list(shape_of("p", p))
    exponent = reducers.as_exponent("p", p)
    count = math.prod(shape)
    if count == 1:
        return exponent.reshape(())
    axis = 1 if 1 in kept else kept[-1] if kept else None
    channels = 1 if axis is None else shape_of("input", x)[axis]
    if axis is None or count != channels or channels not in shape:
        raise bad_value("p", p, f"must hold one value, or one for each of {channels} channels")
    return exponent.reshape([live(channels)] + [1] * (len(kept) - 1 - kept.index(axis)))


@public(_DOC)
def global_avg_pool(
    input: Tensor, *, dim: Ints | None = None, keepdim: bool = True, mask: Tensor | None = None
) -> Tensor:
    """The mean over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[1.0, 3.0, 8.0]]])
    >>> {name}(x, mask=torch.tensor([1, 1, 0])).item()
    2.0
    """
    view, window, keepdim = _whole(input, dim, keepdim, mask)
    reducers.check_averaged(input)
    return view.restore(reducers.average(view.x, window, masked(view.mask)), keepdim)


@public(_DOC)
def global_sum_pool(
    input: Tensor, *, dim: Ints | None = None, keepdim: bool = True, mask: Tensor | None = None
) -> Tensor:
    """The sum over the axes `dim`, by default all after the first two. Integers give int64.

    >>> x = torch.tensor([[[True, False, True]]])
    >>> {name}(x).item()
    2
    """
    view, window, keepdim = _whole(input, dim, keepdim, mask)
    return view.restore(reducers.pool(Sum(window), view.x, masked(view.mask)), keepdim)


@public(_DOC)
def global_max_pool(
    input: Tensor,
    *,
    dim: Ints | None = None,
    keepdim: bool = True,
    mask: Tensor | None = None,
    return_indices: bool = False,
) -> Pooled:
    """The largest cell over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[1.0, 4.0], [3.0, 2.0]]])
    >>> {name}(x, dim=1, keepdim=False).tolist()
    [[3.0, 4.0]]
    """
    return _extreme(MAX, input, dim, keepdim, mask, return_indices)


@public(_DOC)
def global_min_pool(
    input: Tensor,
    *,
    dim: Ints | None = None,
    keepdim: bool = True,
    mask: Tensor | None = None,
    return_indices: bool = False,
) -> Pooled:
    """The smallest cell over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[1.0, 4.0], [3.0, 2.0]]])
    >>> {name}(x, dim=1, keepdim=False).tolist()
    [[1.0, 2.0]]
    """
    return _extreme(MIN, input, dim, keepdim, mask, return_indices)


@public(_DOC)
def global_lp_pool(
    input: Tensor,
    p: float = 2,
    *,
    dim: Ints | None = None,
    keepdim: bool = True,
    mask: Tensor | None = None,
) -> Tensor:
    """The `p`-norm over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[-3.0, 4.0]]])
    >>> {name}(x, 1).round(decimals=3)
    tensor([[[7.]]])
    """
    view, window, keepdim = _whole(input, dim, keepdim, mask)
    return view.restore(reducers.norm(view.x, window, "p", p, masked(view.mask)), keepdim)


@public(_DOC)
def gem_pool(
    input: Tensor,
    p: float | Tensor = 3.0,
    eps: float = 1e-6,
    *,
    dim: Ints | None = None,
    keepdim: bool = True,
    mask: Tensor | None = None,
) -> Tensor:
    """The generalized mean, `mean(clamp(x, min=eps) ** p) ** (1 / p)`, over the axes `dim`.

    Args:
        p: The power, finite and not 0. It may be a tensor of one value or of one for each
            channel, and then gets a gradient.
        eps: The least value that a cell is taken to have.

    >>> x = torch.tensor([[[1.0, 7.0]]])
    >>> {name}(x, p=2).round(decimals=3)
    tensor([[[5.]]])
    """
    view, window, keepdim = _whole(input, dim, keepdim, mask, may_merge=not isinstance(p, Tensor))
    check_dtype("input", input, FLOATS)
    floor = as_real("eps", eps)
    if not 0 <= floor < math.inf:
        raise bad_value("eps", eps, "must be finite and at least 0")
    if isinstance(p, Tensor):
        power, exponent = reducers.TENSOR_P, _channel_exponent(p, input, view.kept)
    else:
        power, exponent = reducers.as_finite_power("p", p), None
    op = Norm(window, power, divisor="real", floor=float(floor))
    return view.restore(reducers.pool(op, view.x, masked(view.mask), exponent), keepdim)
