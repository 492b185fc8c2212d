"""`dim`: views that move the pooled axes last, where ops want them, and the results back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._checks.limits import Blame, check_axis_count, check_window
from poolgpu._checks.operands import check_filled, check_mask, is_channels_last, shape_of
from poolgpu._checks.values import SEQUENCES, as_int, bad_value
from poolgpu._dispatch.sharded import is_distributed
from poolgpu._ops.geometry.window import Window, whole_axis
from poolgpu._platform.recorders import exporting, with_fixed_rank


class Moved(NamedTuple):
    """Views of the input and the mask, with the pooled axes last."""

    x: Tensor
    mask: Tensor | None
    dims: list[int]  # The input's axes that are pooled.
    kept: list[int]  # The others, as `x` has them.
    merged: Sequence[int]  # The sizes of the trailing axes that `x` has flattened into one, if any.
    is_moved: bool
    is_channels_last: bool  # Whether the input was.
    is_whole: bool = True  # Whether the axes are pooled whole.

    def has_channels_innermost(self) -> bool:
        """Whether the last axis that is kept lies within the pooled ones in memory."""
        strides, count = self.x.stride(), len(self.kept)
        return count > 0 and not exporting() and bool(0 < strides[count - 1] < strides[-1])

    def laid_out(self, window: Window) -> Window:
        """`window`, whose results lie in memory as the input does where that can be."""
        if not self.is_moved:
            return window
        return window._replace(channels_last=self.has_channels_innermost())

    def whole_window(self, sizes: Sequence[int]) -> Window:
        """One window over the pooled axes, which have these `sizes`."""
        axes = tuple([whole_axis(size) for size in sizes])
        window = Window(axes, channels_last=self.has_channels_innermost(), sizing="global")
        blame = Blame(("input", self.x), ("input", self.x))
        check_window("input", self.x, shape_of("input", self.x), window, blame)
        return window

    def restore(self, pooled: reducers.Pooled, keepdim: bool = True) -> reducers.Pooled:
        """The results with their axes in the input's order, less the pooled ones unless kept."""
        if isinstance(pooled, tuple):
            return self.restore(pooled[0], keepdim), self.restore(pooled[1], keepdim)
        if keepdim and not self.is_moved:
            return pooled
        if keepdim and not self.is_whole:
            order = self.kept + self.dims
            pooled = pooled.permute([order.index(dim) for dim in range(len(order))])
        else:
            for _ in self.dims:
                pooled = pooled.squeeze(-1)
            for dim in sorted(self.dims) if keepdim else ():
                pooled = pooled.unsqueeze(dim)
        if self.merged:
            pooled = pooled.unflatten(-1, self.merged)
        # This copies only where the pooled axes lie apart in the input's memory, or out of order.
        if keepdim and self.is_channels_last and not pooled.is_contiguous():
            return reducers.unviewed(pooled.movedim(1, -1).contiguous().movedim(-1, 1))
        return reducers.unviewed(pooled.contiguous())


def named_dims(x: Tensor, ndim: int, dim: Any) -> list[int]:
    """The axes that `dim` names, counted from 0, in its order."""
    given = [as_int("dim", each, dim) for each in (dim if isinstance(dim, SEQUENCES) else [dim])]
    if not given or not all(-ndim <= each < ndim for each in given):
        rule = (
            f"expected one or more axes of the input {tuple(x.shape)}, from {-ndim} to {ndim - 1}"
        )
        raise bad_value("dim", dim, rule)
    dims = [int(each) % ndim for each in given]
    if len(set(dims)) != len(dims):
        raise bad_value("dim", dim, "names an axis twice")
    check_axis_count("dim", dim, len(dims))
    return dims


def moved(x: Tensor, dims: list[int], mask: Tensor | None, may_merge: bool = True) -> Moved:
    """`may_merge` lets the axes that follow the pooled ones become a single axis."""
    shape = shape_of("input", x)
    ndim = len(shape)
    check_filled("input", x, [shape[each] for each in dims], "a pooled axis cannot be empty")
    check_mask(mask, x)
    kept = [each for each in range(ndim) if each not in dims]
    has_strides = not (exporting() or is_distributed(x))
    channels_last = has_strides and ndim > 2 and is_channels_last(x, shape, ndim - 2)
    if dims == list(range(len(kept), ndim)):
        return Moved(with_fixed_rank(x), mask, dims, kept, shape[:0], False, channels_last)
    mask = None if mask is None else mask[(None,) * (ndim - mask.dim())]
    after, merged = max(dims) + 1, shape[:0]
    if may_merge and after < ndim - 1 and has_strides and x.is_contiguous():
        # As one axis they act as the channels of a channels_last tensor, which needs no copy.
        x, merged, kept = x.flatten(after), shape[after:], [each for each in kept if each <= after]
        if mask is not None:
            if any(size != 1 for size in mask.shape[after:]):
                mask = mask.expand(*mask.shape[:after], *merged)
            mask = mask.flatten(after)
    mask = None if mask is None else mask.permute(kept + dims)
    return Moved(x.permute(kept + dims), mask, dims, kept, merged, True, channels_last)
