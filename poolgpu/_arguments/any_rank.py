"""Makes the windows of the functions that work at any rank, along any axes."""

from typing import Annotated

from torch import Tensor

from poolgpu._arguments.axes import moved, whole_window
from poolgpu._arguments.footprint import shape_of_footprint
from poolgpu._arguments.options import (
    DilatedOptions,
    Footprint,
    Option,
    Options,
    Positional,
    is_default,
)
from poolgpu._arguments.request import Windowed
from poolgpu._arguments.sliding import sliding_windows
from poolgpu._checks.axes import sliding_dims
from poolgpu._checks.operands import check_filled, shape_of
from poolgpu._checks.padding import mode_and_value
from poolgpu._checks.values import Ints, Padding, Sizes, as_flag, bad_value


class AnyRankOptions(DilatedOptions):
    """What every function of any rank takes, in torch's spelling."""

    kernel_size: Annotated[Ints | None, Positional(None)]
    stride: Annotated[Ints | None, Positional(None)]
    padding: Annotated[Padding, Positional(0)]
    dim: Annotated[Ints | None, Option(None)]
    ceil_mode: Annotated[bool, Option(False)]


def any_rank_windows(x: Tensor, options: AnyRankOptions, weight: Tensor | None = None) -> Windowed:
    kernel, stride, padding = options["kernel_size"], options["stride"], options["padding"]
    sizes = Sizes(kernel, stride, padding, options["dilation"], options["ceil_mode"])
    sizes = with_kernel(sizes, options["footprint"])
    dims = pooled_dims(x, options["dim"], sizes, options["footprint"])
    return windows_along(x, dims, sizes, options, weight)


def with_kernel(sizes: Sizes, footprint: Footprint | None) -> Sizes:
    """`sizes` with the footprint's shape for a kernel, if they have none."""
    if sizes.kernel is not None or footprint is None:
        return sizes
    names = ("footprint.shape", *sizes.names[1:])
    return sizes._replace(kernel=shape_of_footprint(footprint), names=names)


def pooled_dims(x: Tensor, dim: object, sizes: Sizes, footprint: Footprint | None) -> list[int]:
    if dim is None and footprint is not None:
        return sliding_dims(x, dim, "footprint.shape", shape_of_footprint(footprint))
    return sliding_dims(x, dim, sizes.names[0], sizes.kernel)


def windows_along(
    x: Tensor, dims: list[int], sizes: Sizes, options: Options, weight: Tensor | None = None
) -> Windowed:
    """The windows along `dims`. With no kernel, each of them is pooled whole."""
    if sizes.kernel is None:
        _check_whole(x, sizes, options)
        at = Windowed(x, whole_window(x, dims), options["mask"], options)
    else:
        shape = shape_of("input", x)
        check_filled("input", x, [shape[dim] for dim in dims])
        at = sliding_windows("input", x, shape, dims, sizes, options)
    return moved(at._replace(weight=weight), dims)


def _check_whole(x: Tensor, sizes: Sizes, options: Options) -> None:
    steps = ("stride", sizes.stride, None), ("padding", sizes.padding, 0)
    for name, value, default in (*steps, ("dilation", sizes.dilation, 1)):
        if not is_default(value, default):
            rule = "needs a kernel_size or a footprint. With neither, the axes are pooled whole"
            raise bad_value(name, value, rule)
    as_flag("ceil_mode", sizes.ceil_mode)
    as_flag("exact_fit", options["exact_fit"])
    mode_and_value(options["padding_mode"], options["padding_value"], x.dtype)
