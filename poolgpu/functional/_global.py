"""Pooling of whole axes."""

from typing import Unpack

from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.axes import GlobalOptions, whole_axes
from poolgpu._arguments.request import Request
from poolgpu._checks.axes import global_dims
from poolgpu._ops.order import MAX, MIN
from poolgpu._publish.functions import public

_DOC = """
Args:
    dim: The axes to pool: an int or a sequence. None is every axis after the first two.
    keepdim: Keep the pooled axes in the output.

Shape:
    The input is `(batch, channels, *axes)`, or has any shape if `dim` is given. In the output the
    pooled axes have size 1, or are gone if `keepdim` is false.
"""


@public(_DOC)
def global_avg_pool(
    input: Tensor, *, weight: Tensor | None = None, **options: Unpack[GlobalOptions]
) -> Request:
    """The mean over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[1.0, 3.0, 8.0]]])
    >>> {name}(x, mask=torch.tensor([1, 1, 0])).item()
    2.0
    """
    at = whole_axes(input, options, weight=weight)
    reducers.check_averaged(input)
    return reducers.average(at)


@public(_DOC)
def global_sum_pool(
    input: Tensor, *, weight: Tensor | None = None, **options: Unpack[GlobalOptions]
) -> Request:
    """The sum over the axes `dim`, by default all after the first two. Integers give int64.

    >>> x = torch.tensor([[[True, False, True]]])
    >>> {name}(x).item()
    2
    """
    return reducers.total(whole_axes(input, options, weight=weight))


@public(_DOC)
def global_max_pool(
    input: Tensor, *, return_indices: bool = False, **options: Unpack[GlobalOptions]
) -> Request:
    """The largest cell over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[1.0, 4.0], [3.0, 2.0]]])
    >>> {name}(x, dim=1, keepdim=False).tolist()
    [[3.0, 4.0]]
    """
    at = whole_axes(input, options, is_ordered=True)
    return reducers.order_statistic(at, MAX, return_indices)


@public(_DOC)
def global_min_pool(
    input: Tensor, *, return_indices: bool = False, **options: Unpack[GlobalOptions]
) -> Request:
    """The smallest cell over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[1.0, 4.0], [3.0, 2.0]]])
    >>> {name}(x, dim=1, keepdim=False).tolist()
    [[1.0, 2.0]]
    """
    at = whole_axes(input, options, is_ordered=True)
    return reducers.order_statistic(at, MIN, return_indices)


@public(_DOC)
def global_lp_pool(input: Tensor, p: float = 2, **options: Unpack[GlobalOptions]) -> Request:
    """The `p`-norm over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[-3.0, 4.0]]])
    >>> {name}(x, 1).round(decimals=3)
    tensor([[[7.]]])
    """
    return reducers.norm(whole_axes(input, options), "p", p)


@public(_DOC)
def gem_pool(
    input: Tensor, p: float | Tensor = 3.0, eps: float = 1e-6, **options: Unpack[GlobalOptions]
) -> Request:
    """The generalized mean, `mean(clamp(x, min=eps) ** p) ** (1 / p)`, over the axes `dim`.

    Args:
        p: The power, finite and not 0. It may be a tensor of one value or of one for each
            channel, and then gets a gradient.
        eps: The least value that a cell is taken to have.

    >>> x = torch.tensor([[[1.0, 7.0]]])
    >>> {name}(x, p=2).round(decimals=3)
    tensor([[[5.]]])
    """
    dims = global_dims(input, options["dim"])
    kept = [dim for dim in range(input.dim()) if dim not in dims]
    at = whole_axes(input, options, may_merge=not isinstance(p, Tensor))
    return reducers.generalized_mean(at, p, eps, kept)
