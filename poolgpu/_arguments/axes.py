"""`dim`: views that move the pooled axes last, where ops want them, and the results back."""

from typing import Annotated, TypedDict

from torch import Tensor

from poolgpu._arguments.options import DEFAULTS, Option, Options
from poolgpu._arguments.request import Again, Windowed, as_channels_last, reshaped, unviewed
from poolgpu._arguments.weights import widened
from poolgpu._checks.axes import global_dims
from poolgpu._checks.limits import check_window
from poolgpu._checks.operands import (
    check_filled,
    check_mask,
    is_channels_last,
    shape_of,
)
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
    x, window, mask, weight = at.x, at.window, at.mask, at.weight
    shape, ndim = x.shape, x.dim()
    kept = [each for each in range(ndim) if each not in dims]
    merged: tuple[int, ...] = ()  # The sizes of the axes that become one.
    has_strides = not (exporting() or is_distributed(x))
    was_channels_last = has_strides and ndim > 2 and is_channels_last(x, shape, ndim - 2)
    is_moved = dims != list(range(len(kept), ndim))
    after = max(dims) + 1
    if is_moved and may_merge and after < ndim - 1 and has_strides and x.is_contiguous():
        # As one axis they act as the channels of a channels_last tensor, which needs no copy.
        merged, kept = shape[after:], [dim for dim in kept if dim <= after]

    def arranged(cells: Tensor) -> Tensor:
        """The input, or a tensor that broadcasts to it, with the pooled axes last."""
        if cells.dim() < ndim:
            cells = cells[(None,) * (ndim - cells.dim())]
        if merged:
            if any(size != 1 for size in cells.shape[after:]):
                cells = cells.expand(*cells.shape[:after], *merged)
            cells = cells.flatten(after)
        return cells.permute(kept + dims)

    if is_moved:
        check_mask(mask, x)  # Before it is moved, so that an error shows the caller's shapes.
        mask = None if mask is None else arranged(mask)
        weight = None if weight is None else arranged(widened(weight, x))
    x = arranged(x) if is_moved else with_fixed_rank(x)
    if is_moved or window.sizing == "global":
        # The results lie in memory as the input does, if its last kept axis is within the pooled.
        strides, count = x.stride(), len(kept)
        is_within = count > 0 and not exporting() and bool(0 < strides[count - 1] < strides[-1])
        window = window._replace(channels_last=is_within)

    def restored(y: Tensor) -> Tensor:
        """`y` with its axes in the input's order, less the pooled ones unless `keepdim`."""
        sizes = [
            1 if dim in dims else shape[dim] for dim in range(ndim) if keepdim or dim not in dims
        ]
        # One view will do, unless it would pass the strides of `y` on to final axes of one cell.
        if window.sizing == "global" and has_strides and sizes[-1:] != [1] and y.is_contiguous():
            return reshaped(y, sizes)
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

    def both(x: Tensor, mask: Tensor | None) -> tuple[Tensor | None, ...]:
        return (arranged(x), None if mask is None else arranged(mask)) if is_moved else (x, mask)

    if keepdim and not is_moved:
        return Windowed(x, window, mask, at.options, None, weight)
    return Windowed(x, window, mask, at.options, restore, weight, Again(at.x, at.mask, both))


class GlobalOptions(TypedDict):
    """What every function that pools whole axes takes."""

    dim: Annotated[Ints | None, Option(None)]
    keepdim: Annotated[bool, Option(True)]
    mask: Annotated[Tensor | None, Option(None)]
    fill_value: Annotated[float | None, Option(None)]


def whole_axes(
    x: Tensor,
    options: GlobalOptions,
    is_ordered: bool = False,
    may_merge: bool = True,
    weight: Tensor | None = None,
) -> Windowed:
    """One window over the axes of `dim`. Their order counts only if the reducer `is_ordered`."""
    dims = global_dims(x, options["dim"])
    dims = dims if is_ordered else sorted(dims)
    obeyed: Options = {**DEFAULTS, "fill_value": options["fill_value"]}
    at = Windowed(x, whole_window(x, dims), options["mask"], obeyed, weight=weight)
    return moved(at, dims, as_flag("keepdim", options["keepdim"]), may_merge)
