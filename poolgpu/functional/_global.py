"""Pooling of whole axes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from poolgpu._core.norms import Norm
from poolgpu._core.order import MAX
from poolgpu._core.reducer import FLOATS
from poolgpu._core.window import Window, whole_axis
from poolgpu._ops.sharded import is_distributed
from poolgpu._torch.export import exporting
from poolgpu.functional import _reduce
from poolgpu.functional._arguments import SEQUENCES, Ints, as_flag, as_int, as_real, bad_value
from poolgpu.functional._bounds import Blame, check_axis_count, check_window
from poolgpu.functional._operands import (
    check_dtype,
    check_filled,
    check_mask,
    shape_of,
    spatial_rank,
)
from poolgpu.functional._public import public

__all__ = ["gem_pool", "global_avg_pool", "global_lp_pool", "global_max_pool"]

_DOC = """
Args:
    dim: The axes to pool: an int or a sequence. None is every axis after the first two.
    keepdim: Keep the pooled axes in the output.

Shape:
    The input is `(batch, channels, *axes)`, or has any shape if `dim` is given. In the output the
    pooled axes have size 1, or are gone if `keepdim` is false.
"""


class _Whole(NamedTuple):
    """Views of the input and the mask with the pooled axes last, and one window over those."""

    x: Tensor
    mask: Tensor | None
    window: Window
    dims: list[int]  # The input's axes that are pooled.
    kept: list[int]  # The others.
    keepdim: bool
    merged: Sequence[int]  # The sizes of the trailing axes that `x` has flattened into one, if any.

    def restore(self, pooled: Tensor) -> Tensor:
        """The result with its axes in the input's order."""
        if self.keepdim and self.dims[0] == len(self.kept):
            return pooled
        for _ in self.dims:
            pooled = pooled.squeeze(-1)
        if self.merged:
            pooled = pooled.unflatten(-1, self.merged)
        if self.keepdim:
            for dim in self.dims:
                pooled = pooled.unsqueeze(dim)
        return _reduce.unviewed(pooled)


def _pooled_dims(x: Tensor, ndim: int, dim: Any) -> list[int]:
    given = [as_int("dim", each, dim) for each in (dim if isinstance(dim, SEQUENCES) else [dim])]
    if not given or not all(-ndim <= each < ndim for each in given):
        rule = (
            f"expected one or more axes of the input {tuple(x.shape)}, from {-ndim} to {ndim - 1}"
        )
        raise bad_value("dim", dim, rule)
    dims = [each for each in range(ndim) if each in given or each - ndim in given]
    if len(dims) != len(given):
        raise bad_value("dim", dim, "names an axis twice")
    return dims


def _whole(x: Tensor, dim: Any, keepdim: object, mask: Tensor | None, merge: bool = True) -> _Whole:
    """`merge` lets the axes that follow the pooled ones become a single axis."""
    shape = shape_of("input", x)
    ndim = len(shape)
    if dim is None:
        dims = list(range(ndim - spatial_rank("input", x, shape), ndim))
        check_axis_count("input", x, len(dims))
    else:
        dims = _pooled_dims(x, ndim, dim)
        check_axis_count("dim", dim, len(dims))
    sizes = [shape[each] for each in dims]
    check_filled("input", x, sizes, "a pooled axis cannot be empty")
    check_mask(mask, x)
    kept = [each for each in range(ndim) if each not in dims]
    planes = [shape[each] for each in kept]
    view, merged = x, shape[:0]
    if dims[0] != len(kept):
        after = dims[-1] + 1
        merge = merge and not is_distributed(x)
        if merge and after < ndim - 1 and mask is None and not exporting() and x.is_contiguous():
            # As one axis they act as the channels of a channels_last tensor, which needs no copy.
            view, merged = x.flatten(after), shape[after:]
            kept = [each for each in kept if each <= after]
        view = view.permute(kept + dims)
        if mask is not None:
            mask = mask[(None,) * (ndim - mask.dim())].permute(kept + dims)
    strides = view.stride()
    channels_last = len(kept) > 0 and bool(0 < strides[len(kept) - 1] < strides[-1])
    axes = tuple(whole_axis(size) for size in sizes)
    window = Window(axes, channels_last=channels_last, sizing="global")
    check_window("input", x, planes + sizes, window, Blame(("input", x), ("input", x)))
    return _Whole(view, mask, window, dims, kept, as_flag("keepdim", keepdim), merged)


def _channel_exponent(p: Tensor, x: Tensor, kept: list[int]) -> Tensor:
    """`p` shaped to broadcast over the planes. The channels are axis 1, or the last axis kept."""
    shape = list(shape_of("p", p))
    exponent = _reduce.as_exponent("p", p)
    count = math.prod(shape)
    if count == 1:
        return exponent.reshape(())
    axis = 1 if 1 in kept else kept[-1] if kept else None
    channels = 1 if axis is None else shape_of("input", x)[axis]
    if axis is None or count != channels or channels not in shape:
        raise bad_value("p", p, f"must hold one value, or one for each of {channels} channels")
    return exponent.reshape([channels] + [1] * (len(kept) - 1 - kept.index(axis)))


@public(_DOC)
def global_avg_pool(
    input: Tensor, *, dim: Ints | None = None, keepdim: bool = True, mask: Tensor | None = None
) -> Tensor:
    """The mean over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[1.0, 3.0, 8.0]]])
    >>> {name}(x, mask=torch.tensor([1, 1, 0])).item()
    2.0
    """
    whole = _whole(input, dim, keepdim, mask)
    check_dtype("input", input, FLOATS)
    return whole.restore(_reduce.average(whole.x, whole.window, whole.mask))


@public(_DOC)
def global_max_pool(
    input: Tensor, *, dim: Ints | None = None, keepdim: bool = True, mask: Tensor | None = None
) -> Tensor:
    """The largest cell over the axes `dim`, by default all after the first two.

    >>> x = torch.tensor([[[1.0, 4.0], [3.0, 2.0]]])
    >>> {name}(x, dim=1, keepdim=False).tolist()
    [[3.0, 4.0]]
    """
    whole = _whole(input, dim, keepdim, mask)
    return whole.restore(_reduce.order_statistic(whole.x, whole.window, MAX, whole.mask))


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
    whole = _whole(input, dim, keepdim, mask)
    return whole.restore(_reduce.norm(whole.x, whole.window, "p", p, whole.mask))


@public(_DOC)
def gem_pool(
    input: Tensor,
    p: float | Tensor = 3.0,
    eps: float = 1e-6,
    *,
    dim: Ints | None = None,
    keepdim: bool = True,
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
    whole = _whole(input, dim, keepdim, None, merge=not isinstance(p, Tensor))
    check_dtype("input", input, FLOATS)
    floor = as_real("eps", eps)
    if not 0 <= floor < math.inf:
        raise bad_value("eps", eps, "must be finite and at least 0")
    if isinstance(p, Tensor):
        power, exponent = _reduce.TENSOR_P, _channel_exponent(p, input, whole.kept)
    else:
        power, exponent = _reduce.as_finite_power("p", p), None
    op = Norm(whole.window, power, divisor="padded", floor=float(floor))
    return whole.restore(_reduce.pool(op, whole.x, None, exponent))
