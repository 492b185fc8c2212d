"""`dim`: views that move the pooled axes last, where ops want them, and the results back."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypedDict

from torch import Tensor

from poolgpu._arguments.options import Option
from poolgpu._arguments.request import Finisher, Windowed, as_channels_last, unviewed
from poolgpu._checks.axes import global_dims
from poolgpu._checks.limits import Blame, check_window
from poolgpu._checks.operands import (
    check_filled,
    check_mask,
    is_channels_last,
    shape_of,
)
from poolgpu._checks.values import Ints, as_flag
from poolgpu._dispatch.sharded import is_distributed
from poolgpu._ops.geometry.window import Window, whole_axis
from poolgpu._ops.op import packed, unpacked
from poolgpu._platform.recorders import exporting, with_fixed_rank


class Moved(NamedTuple):
    """Views of the input and the mask, with the pooled axes last."""

    x: Tensor
    mask: Tensor | None
    dims: list[int]  # The input's axes that are pooled.
    kept: list[int]  # The others, as `x` has them.
    merged: Sequence[int]  # The sizes of the trailing axes that `x` has flattened into one, if any.
    is_moved: bool  # False if the pooled axes were last already.
    was_channels_last: bool

    def has_channels_innermost(self) -> bool:
        """Whether the last axis that is kept lies within the pooled ones in memory."""
        strides, count = self.x.stride(), len(self.kept)
        return count > 0 and not exporting() and bool(0 < strides[count - 1] < strides[-1])

    def whole_window(self) -> Window:
        """One window over all of each pooled axis."""
        shape = shape_of("input", self.x)
        axes = tuple([whole_axis(size) for size in shape[len(self.kept) :]])
        window = Window(axes, channels_last=self.has_channels_innermost(), sizing="global")
        check_window("input", self.x, shape, window, Blame(("input", self.x), ("input", self.x)))
        return window

    def restorer(self, window: Window, keepdim: bool = True) -> Finisher | None:
        """Puts the results' axes in the input's order, less the pooled ones unless `keepdim`."""
        if keepdim and not self.is_moved:
            return None

        def restore(y: Tensor) -> Tensor:
            if window.sizing == "global":
                for _ in self.dims:
                    y = y.squeeze(-1)
                for dim in sorted(self.dims) if keepdim else ():
                    y = y.unsqueeze(dim)
            else:
                order = self.kept + self.dims
                y = y.permute([order.index(dim) for dim in range(len(order))])
            if self.merged:
                y = y.unflatten(-1, self.merged)
            # This copies only if the pooled axes lie apart in the input's memory, or out of order.
            if keepdim and self.was_channels_last and not y.is_contiguous():
                return unviewed(as_channels_last(y))
            return unviewed(y.contiguous())

        return lambda results: packed([restore(y) for y in unpacked(results)])


def moved(x: Tensor, dims: list[int], mask: Tensor | None, may_merge: bool = True) -> Moved:
    """`may_merge` lets the axes that follow the pooled ones become a single axis."""
    shape = shape_of("input", x)
    ndim = len(shape)
    check_filled("input", x, [shape[each] for each in dims], "a pooled axis cannot be empty")
    kept = [each for each in range(ndim) if each not in dims]
    has_strides = not (exporting() or is_distributed(x))
    channels_last = has_strides and ndim > 2 and is_channels_last(x, shape, ndim - 2)
    if dims == list(range(len(kept), ndim)):
        return Moved(with_fixed_rank(x), mask, dims, kept, shape[:0], False, channels_last)
    check_mask(mask, x)  # Before it is moved, so that an error shows the caller's shapes.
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


class GlobalOptions(TypedDict):
    """What every function that pools whole axes takes."""

    dim: Annotated[Ints | None, Option(None)]
    keepdim: Annotated[bool, Option(True)]
    mask: Annotated[Tensor | None, Option(None)]


def whole_axes(
    x: Tensor, options: GlobalOptions, is_ordered: bool = False, may_merge: bool = True
) -> Windowed:
    """One window over the axes of `dim`. Their order counts only if the reducer `is_ordered`."""
    dims = global_dims(x, options["dim"])
    view = moved(x, dims if is_ordered else sorted(dims), options["mask"], may_merge)
    window = view.whole_window()
    restore = view.restorer(window, as_flag("keepdim", options["keepdim"]))
    return Windowed(view.x, window, view.mask, restore=restore)
