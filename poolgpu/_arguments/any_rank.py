"""Places the windows of the functions that work at any rank, along any axes."""

from typing import Any, NamedTuple

from torch import Tensor

from poolgpu._arguments import axes as _axes
from poolgpu._arguments.footprint import shape_of_footprint
from poolgpu._arguments.options import is_default
from poolgpu._arguments.sliding import sliding_window
from poolgpu._checks.limits import check_axis_count
from poolgpu._checks.operands import shape_of
from poolgpu._checks.padding import mode_and_value
from poolgpu._checks.values import SEQUENCES, Sizes, as_flag, bad_value
from poolgpu._ops.geometry.window import Window


class Placed(NamedTuple):
    """What a reducer takes, and the `view` that restores its results' axes."""

    x: Tensor
    window: Window
    options: Any
    view: _axes.Moved


def with_kernel(sizes: Sizes, footprint: Any) -> Sizes:
    """`sizes` with the footprint's shape for a kernel, if they have none."""
    if sizes.kernel is not None or footprint is None:
        return sizes
    names = sizes.names._replace(kernel="footprint.shape")
    return sizes._replace(kernel=shape_of_footprint(footprint), names=names)


def pooled_dims(x: Tensor, dim: Any, sizes: Sizes, footprint: Any) -> list[int]:
    """The axes of `dim`. Without it, a kernel of n values pools the last n axes."""
    shape, name, kernel = shape_of("input", x), sizes.names.kernel, sizes.kernel
    ndim = len(shape)
    if dim is not None:
        return _axes.named_dims(x, ndim, dim)
    if footprint is not None:
        name, kernel = "footprint.shape", shape_of_footprint(footprint)
    if isinstance(kernel, SEQUENCES):
        rank = len(kernel)
        if not 1 <= rank <= ndim:
            rule = f"expected from 1 to {ndim} values for an input of shape {tuple(shape)}"
            raise bad_value(name, kernel, rule)
    elif ndim in (0, 2):
        rule = "needs at least 3 dimensions (batch, channels and pooled axes), or just 1"
        hint = ". Give dim=(0, 1) or a kernel of two values for an image, or dim=1 for its rows"
        raise bad_value("input", x, rule + hint if ndim else rule)
    else:
        rank = max(ndim - 2, 1)
    check_axis_count(name, kernel, rank)
    return list(range(ndim - rank, ndim))


def place(x: Tensor, dims: list[int], sizes: Sizes, options: Any) -> Placed:
    """The windows along `dims`. With no kernel, each of them is pooled whole."""
    shape, view = shape_of("input", x), _axes.moved(x, dims, options["mask"])
    if sizes.kernel is None:
        _check_whole(x, sizes, options)
        window = view.whole_window([shape[each] for each in dims])
    else:
        sizes = sizes._replace(origin=(shape, dims))
        window = sliding_window(view.x, shape_of("input", view.x), len(dims), sizes, options)
        window, view = view.laid_out(window), view._replace(is_whole=False)
    return Placed(view.x, window, {**options, "mask": view.mask}, view)


def placed(
    x: Tensor, kernel: Any, stride: Any, padding: Any, dim: Any, ceil_mode: Any, options: Any
) -> Placed:
    """The windows for arguments in torch's spelling."""
    footprint = options["footprint"]
    sizes = with_kernel(Sizes(kernel, stride, padding, options["dilation"], ceil_mode), footprint)
    return place(x, pooled_dims(x, dim, sizes, footprint), sizes, options)


def _check_whole(x: Tensor, sizes: Sizes, options: Any) -> None:
    steps = ("stride", sizes.stride, None), ("padding", sizes.padding, 0)
    for name, value, default in (*steps, ("dilation", sizes.dilation, 1)):
        if not is_default(value, default):
            rule = "needs a kernel_size or a footprint. With neither, the axes are pooled whole"
            raise bad_value(name, value, rule)
    as_flag("ceil_mode", sizes.ceil_mode)
    as_flag("exact_fit", options["exact_fit"])
    mode_and_value(options["padding_mode"], options["padding_value"], x.dtype)
