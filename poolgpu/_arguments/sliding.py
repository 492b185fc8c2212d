"""Checks a call's kernel, stride, padding and options, and makes its sliding `Window`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._arguments import footprint as _footprint
from poolgpu._arguments.options import Options
from poolgpu._checks import limits
from poolgpu._checks import padding as _padding
from poolgpu._checks.operands import batch_shape, is_channels_last
from poolgpu._checks.values import Sizes, as_flag, bad_value, per_axis, strides_or_kernel
from poolgpu._ops.geometry.window import Axis, Sizing, Window, ceil_div
from poolgpu._platform.recorders import exporting


def torch_window(x: Tensor, rank: int, sizes: Sizes, options: Options) -> Window:
    """The windows over a batch, or one sample, with `rank` pooled axes."""
    return sliding_window(x, batch_shape(x, rank), rank, sizes, options)


def sliding_window(
    x: Tensor, shape: Sequence[int], rank: int, sizes: Sizes, options: Options
) -> Window:
    """The windows over the last `rank` axes of `x`, whose `shape` has been checked."""
    names, padding = sizes.names, sizes.padding
    kernels = per_axis(names.kernel, sizes.kernel, rank, 1)
    footprint: Any = options["footprint"]
    if footprint is not None:
        footprint = _footprint.for_window(footprint, kernels)
    strides = strides_or_kernel(names.stride, sizes.stride, kernels)
    dilations = per_axis(names.dilation, sizes.dilation, rank, 1)
    mode, fill = _padding.mode_and_value(options["padding_mode"], options["padding_value"], x.dtype)
    exact_fit = as_flag("exact_fit", options["exact_fit"])
    same = _padding.is_same(padding)
    ceil_mode = as_flag("ceil_mode", sizes.ceil_mode) and not same
    entries = () if same else sizes.pairs or _padding.padding_entries(names.padding, padding, rank)

    shown, dims = sizes.origin or (shape, range(len(shape) - rank, len(shape)))
    axes = []
    for i in range(rank):
        size, kernel, stride, dilation = shape[i - rank], kernels[i], strides[i], dilations[i]
        span = (kernel - 1) * dilation + 1
        stride = limits.check_steps(sizes, kernel, stride, dilation, span)
        if same:
            begin, end = _padding.same_padding(padding, size, span, stride)
        elif sizes.pairs:
            begin, end = entries[i]
        else:
            begin, end = _padding.begin_and_end(names.padding, padding, entries[i], span)
        room = size + begin + end - span
        if ceil_mode:
            # No window starts in the end padding, unless a mode has made its cells real.
            last_start = size + begin - 1 + (0 if mode is None else end)
            out = limits.smaller(ceil_div(room, stride), last_start // stride) + 1
            if sizes.pairs and end >= span:  # Of many windows that start there, ONNX drops one.
                out = limits.larger(out, ceil_div(room, stride))
        else:
            out = room // stride + 1
        if out < 1:
            rule = (
                f"the window spans {span} cells, but axis {dims[i]} of the input "
                f"{tuple(shown)} has {room + span} with its padding, which leaves no output"
            )
            raise bad_value(names.kernel, sizes.kernel, rule)
        if exact_fit:
            _check_fit(dims[i], room, span, strides[i])
        axes.append(Axis(size, out, kernel, stride, dilation, begin, end))

    # Without padding a mode changes no result, so drop it and keep the fast paths open. In a
    # graph it stays, since testing the padding would tie the graph to these sizes.
    if (
        mode is not None
        and not is_dynamo_compiling()
        and not exporting()
        and all(axis.begin == 0 and axis.end == 0 for axis in axes)
    ):
        mode, fill = None, 0
    sizing: Sizing = "ceil" if ceil_mode else "floor"
    if same:
        sizing = "same_lower" if padding is _padding.OddCellFirst else "same"
    channels_last = is_channels_last(x, shape, rank)
    window = Window(tuple(axes), "sliding", mode, fill, channels_last, sizing, footprint)
    blame = limits.Blame((names.kernel, sizes.kernel), (names.padding, padding))
    limits.check_window(names.input, x, shape, window, blame)
    return window


def _check_fit(dim: int, room: int, span: int, stride: int) -> None:
    extra = room % stride
    if extra != 0:
        trim = f" or trim it by {extra}" if room > 0 else ""
        rule = (
            f"windows of {span} cells at stride {stride} do not tile the {room + span} padded "
            f"cells of axis {dim}; pad it by {stride - extra} more{trim}"
        )
        raise bad_value("exact_fit", True, rule)
