"""Checks a call's kernel, stride, padding and options, and makes its sliding `Window`."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._arguments.footprint import footprint_for
from poolgpu._arguments.options import Options
from poolgpu._checks.limits import Blame, check_window
from poolgpu._checks.operands import batch_shape, is_channels_last
from poolgpu._checks.padding import OddCellFirst, mode_and_value, sizing_of
from poolgpu._checks.values import Sizes, as_flag
from poolgpu._checks.windows import sliding_axes
from poolgpu._ops.geometry.window import Sizing, Window
from poolgpu._platform.recorders import exporting


def torch_window(x: Tensor, rank: int, sizes: Sizes, options: Options) -> Window:
    """The windows over a batch, or one sample, with `rank` pooled axes."""
    return sliding_window(x, batch_shape(x, rank), rank, sizes, options)


def sliding_window(
    x: Tensor, shape: Sequence[int], rank: int, sizes: Sizes, options: Options
) -> Window:
    """The windows over the last `rank` axes of `x`, whose `shape` has been checked."""
    mode, fill = mode_and_value(options["padding_mode"], options["padding_value"], x.dtype)
    exact_fit = as_flag("exact_fit", options["exact_fit"])
    sizing = sizing_of(sizes.padding, as_flag("ceil_mode", sizes.ceil_mode))
    if sizes.padding is OddCellFirst:
        sizing, sizes = "same_lower", sizes._replace(padding="same")
    given = kernel, _, padding, _ = sizes.given()
    pairs = [(begin, end) for begin, end in sizes.pairs] if sizes.pairs else None
    own_shape, dims = sizes.origin or (shape, range(len(shape) - rank, len(shape)))
    axes = tuple(sliding_axes(own_shape, dims, given, pairs, sizing, mode is not None, exact_fit))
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
    channels_last = is_channels_last(x, shape, rank)
    window = Window(axes, "sliding", mode, fill, channels_last, cast(Sizing, sizing), footprint)
    check_window(sizes.names.input, x, shape, window, Blame(kernel, padding))
    return window
