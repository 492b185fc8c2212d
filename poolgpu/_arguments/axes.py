"""`dim`: views that move the pooled axes last, where ops want them, and the results back."""

from typing import Annotated, TypedDict

from torch import Tensor

from poolgpu._arguments.options import Option
from poolgpu._arguments.request import Windowed, as_channels_last, unviewed
from poolgpu._checks.axes import global_dims
from poolgpu._checks.limits import check_window
from poolgpu._checks.operands import check_filled, check_mask, is_channels_last, shape_of
from poolgpu._checks.values import Ints, as_flag
from poolgpu._dispatch.sharded import is_distributed
from poolgpu._ops.geometry.window import Window, whole_axis
from poolgpu._ops.op import Results, packed, unpacked
from poolgpu._platform.recorders import exporting, with_fixed_rank


def whole_window(x: Tensor, dims: list[int]) -> Window:
    """One window over all of each axis in `dims`."""
    shape = shape_of("input", x)
    check_filled("input", x, sizes := [shape[dim] for dim in dims])
    window = Window(tuple([whole_axis(size) for size in sizes]), sizing="global")
    planes = [shape[dim] for dim in range(len(shape)) if dim not in dims]
    check_window(("input", x), planes, window, ("input", x), ("input", x))
    return window


def moved(at: Windowed, dims: list[int], keepdim: bool = True, may_merge: bool = True) -> Windowed:
    """`at`, whose windows lie along `dims`, with views that have those axes last.

    `may_merge` lets the axes that follow the pooled ones become a single axis.
    """
    x, window, mask, shape, ndim = at.x, at.window, at.mask, at.x.shape, at.x.dim()
    kept = [each for each in range(ndim) if each not in dims]
    merged: tuple[int, ...] = ()  # The sizes of the axes that become one.
    has_strides = not (exporting() or is_distributed(x))
    was_channels_last = has_strides and ndim > 2 and is_channels_last(x, shape, ndim - 2)
    is_moved = dims != list(range(len(kept), ndim))
    if is_moved:
        check_mask(mask, x)  # Before it is moved, so that an error shows the caller's shapes.
        mask, after = None if mask is None else mask[(None,) * (ndim - mask.dim())], max(dims) + 1
        if may_merge and after < ndim - 1 and has_strides and x.is_contiguous():
            # As one axis they act as the channels of a channels_last tensor, which needs no copy.
            x, merged, kept = x.flatten(after), shape[after:], [dim for dim in kept if dim <= after]
            if mask is not None:
                if any(size != 1 for size in mask.shape[after:]):
                    mask = mask.expand(*mask.shape[:after], *merged)
                mask = mask.flatten(after)
        mask = None if mask is None else mask.permute(kept + dims)
    x = x.permute(kept + dims) if is_moved else with_fixed_rank(x)
    if is_moved or window.sizing == "global":
        # The results lie in memory as the input does, if its last kept axis is within the pooled.
        strides, count = x.stride(), len(kept)
        is_within = count > 0 and not exporting() and bool(0 < strides[count - 1] < strides[-1])
        window = window._replace(channels_last=is_within)

    def restored(y: Tensor) -> Tensor:
        """`y` with its axes in the input's order, less the pooled ones unless `keepdim`."""
        if window.sizing == "global":
            for _ in dims:
                y = y.squeeze(-1)
            for dim in sorted(dims) if keepdim else ():
                y = y.unsqueeze(dim)
        else:
            y = y.permute([(kept + dims).index(dim) for dim in range(y.dim())])
        if merged:
            y = y.unflatten(-1, merged)
        # This copies only if the pooled axes lie apart in the input's memory, or out of order.
        if keepdim and was_channels_last and not y.is_contiguous():
            return unviewed(as_channels_last(y))
        return unviewed(y.contiguous())

    def restore(results: Results) -> Results:
        return packed([restored(y) for y in unpacked(results)])

    return Windowed(x, window, mask, at.options, restore if is_moved or not keepdim else None)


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
    dims = dims if is_ordered else sorted(dims)
    at = Windowed(x, whole_window(x, dims), options["mask"])
    return moved(at, dims, as_flag("keepdim", options["keepdim"]), may_merge)
