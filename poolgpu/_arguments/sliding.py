"""Checks a call's kernel, stride, padding and options, and makes its sliding `Window`."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._arguments.footprint import footprint_for
from poolgpu._arguments.options import Options
from poolgpu._arguments.request import Windowed
from poolgpu._checks.limits import check_window
from poolgpu._checks.operands import batch_shape, is_channels_last, last_dims
from poolgpu._checks.padding import mode_and_value, sizing_of
from poolgpu._checks.values import Sizes, as_flag
from poolgpu._checks.windows import sliding_axes
from poolgpu._ops.geometry.window import Sizing, Window
from poolgpu._platform.recorders import exporting


def torch_windows(x: Tensor, rank: int, sizes: Sizes, options: Options) -> Windowed:
    """The windows over a batch, or one sample, with `rank` pooled axes."""
    return sliding_windows("input", x, batch_shape(x, rank), last_dims(x, rank), sizes, options)


def sliding_windows(
    name: str, x: Tensor, shape: Sequence[int], dims: Sequence[int], sizes: Sizes, options: Options
) -> Windowed:
    """The windows along `dims` of `x`, whose `shape` is checked. The caller calls it `name`."""
    mode, fill = mode_and_value(options["padding_mode"], options["padding_value"], x.dtype)
    exact_fit = as_flag("exact_fit", options["exact_fit"])
    sizing = sizes.sizing or sizing_of(sizes.padding, as_flag("ceil_mode", sizes.ceil_mode))
    given = kernel, _, padding, _ = sizes.given()
    axes = tuple(sliding_axes(shape, dims, given, sizes.pairs, sizing, mode is not None, exact_fit))
    footprint = footprint_for(options["footprint"], axes)

    # Without padding a mode changes no result, so drop it and keep the fast paths open. In a
    # graph it stays, since testing the padding would tie the graph to these sizes.
    if (
        mode is not None
        and not is_dynamo_compiling()
        and not exporting()
        and all(axis.begin == 0 and axis.end == 0 for axis in axes)
    ):
        mode, fill = None, 0
    channels_last = is_channels_last(x, shape, len(dims))
    window = Window(axes, "sliding", mode, fill, channels_last, cast(Sizing, sizing), footprint)
    planes = [shape[dim] for dim in range(len(shape)) if dim not in dims]
    check_window((name, x), planes, window, kernel, padding)
    return Windowed(x, window, options["mask"], options)
