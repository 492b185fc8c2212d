"""The sizes past which every backend refuses a call.

Most keep 32-bit positions from overflowing. The others keep a call's cost in step with its tensors.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling

from poolgpu._checks import bounds
from poolgpu._checks.values import Sizes, bad_value
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._platform.torch_private import is_torch_export


class Blame(NamedTuple):
    """The argument, as (name, value), to name when the kernel or the output is too large."""

    kernel: tuple[str, Any]
    output: tuple[str, Any]


# `min` and `max` would fix which of two symbolic sizes is the larger, and `torch.sym_min` and
# `torch.sym_max` do not. torch.compile makes that swap by itself, and on torch 2.11 it refuses
# torch's two functions on plain ints, so it gets the builtins.


def smaller(a: int, b: int) -> int:
    return min(a, b) if is_dynamo_compiling() else torch.sym_min(a, b)


def larger(a: int, b: int) -> int:
    return max(a, b) if is_dynamo_compiling() else torch.sym_max(a, b)


def is_known(condition: bool) -> bool:
    """`condition`, or False if a graph that is being recorded has it depend on a tensor's data."""
    if not torch.compiler.is_compiling():
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def _past(value: int, limit: int) -> bool:
    """Whether a size is too large. An exported model runs torch's ops, which have no such limit."""
    return not is_torch_export() and is_known(value >= limit)


def check_below(name: str, argument: Any, what: str, value: int, limit: int) -> None:
    if _past(value, limit):
        rule = f"{what} is {value}, and the limit is below 2**{limit.bit_length() - 1}"
        raise bad_value(name, argument, rule)


def check_rank(name: str, x: Any, ndim: int) -> None:
    if ndim > bounds.MAX_RANK:
        raise bad_value(name, x, f"has {ndim} dimensions, and the limit is {bounds.MAX_RANK}")


def check_axis_count(name: str, argument: Any, count: int) -> None:
    if count > bounds.MAX_AXES:
        raise bad_value(name, argument, f"pools {count} axes, and the limit is {bounds.MAX_AXES}")


def check_steps(sizes: Sizes, kernel: int, stride: int, dilation: int, span: int) -> int:
    """Check one axis's kernel, stride and dilation, and return the stride to use.

    A stride of `bounds.AXIS_LIMIT` or more is shortened. Either way only the first window fits.
    """
    if not _past(span + stride + dilation, bounds.AXIS_LIMIT):
        return stride
    names = sizes.names
    check_below(names.kernel, sizes.kernel, "the kernel", kernel, bounds.AXIS_LIMIT)
    check_below(names.dilation, sizes.dilation, "the dilation", dilation, bounds.AXIS_LIMIT)
    check_below(names.dilation, sizes.dilation, "the dilated kernel", span, bounds.AXIS_LIMIT)
    check_below(names.stride, sizes.stride, "the stride", stride, bounds.STRIDE_LIMIT)
    return smaller(stride, bounds.AXIS_LIMIT - 1)


def check_output(name: str, argument: Any, planes: Sequence[int], outs: Sequence[int]) -> None:
    """Refuse too large an output. `name` is the argument that sets its size."""
    if is_torch_export():
        return
    cells = 1
    for out in outs:
        if is_known(out >= bounds.AXIS_LIMIT):
            check_below(name, argument, "an axis of the output", out, bounds.AXIS_LIMIT)
        cells = cells * out
    if is_known(cells >= bounds.CELL_LIMIT):
        check_below(name, argument, "the size of one plane of the output", cells, bounds.CELL_LIMIT)
    for size in planes:
        cells = cells * size
    if torch.compiler.is_compiling():
        # The batch's size may depend on data, and then torch.compile cannot compare it.
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        if not statically_known_true(cells >= bounds.OUTPUT_LIMIT):
            return
    if cells >= bounds.OUTPUT_LIMIT:
        check_below(name, argument, "the size of the output", cells, bounds.OUTPUT_LIMIT)


def check_stretch(name: str, argument: Any, axes: Sequence[Axis], count: int = 1) -> None:
    """Refuse windows that stretch some `axes` and shrink others, in each of `count` boxes.

    Each window along a stretched axis may read all the cells of the others again.
    """
    cells = outs = most = stretched = 1
    for axis in axes:
        cells, outs, most = cells * axis.size, outs * axis.out, most * larger(axis.size, axis.out)
    extra = count * (most - 4 * (cells + outs))
    # Ordinary sizes stop here, so that a compiled graph holds for all of them.
    if not _past(extra, bounds.STRETCH_LIMIT):
        return
    for axis in axes:
        stretched = stretched * axis.out if axis.out > 4 * axis.size else stretched
    if stretched > bounds.FEW_WINDOWS:
        what = "it stretches one axis and shrinks another, so the number of cells read again"
        check_below(name, argument, what, extra, bounds.STRETCH_LIMIT)


def _check_padding(name: str, argument: Any, planes: Sequence[int], window: Window) -> None:
    """A padding mode makes real cells, and each costs as much as one of the input's."""
    cells = padded = 1
    for axis in window.axes:
        cells, padded = cells * axis.size, padded * (axis.begin + axis.size + axis.end)
    # A small map may well have a kernel of many times its side.
    extra = padded - larger(32 * cells, smaller(1024 * cells, 2**20))
    if is_known(extra > 0):
        for size in planes:
            extra = extra * size
        what = (
            f"under padding_mode={window.padding_mode!r} its padding dwarfs the input. The number "
            "of padded cells beyond what a plane of this size may have"
        )
        check_below(name, argument, what, extra, bounds.PADDING_LIMIT)


def check_window(source: str, x: Any, shape: Sequence[int], window: Window, blame: Blame) -> None:
    """Refuse a `window` past the limits. `source` is the caller's name for the input `x`."""
    if is_torch_export():
        return
    plane = padded_plane = cells = 1
    for size, _, kernel, _, _, begin, end in window.axes:
        if size + begin + end >= bounds.AXIS_LIMIT:
            check_below(source, x, "a pooled axis", size, bounds.AXIS_LIMIT)
            check_below(*blame.output, "a padded axis", size + begin + end, bounds.AXIS_LIMIT)
        plane, cells = plane * size, cells * kernel
        padded_plane = padded_plane * (size + begin + end)
    if padded_plane >= bounds.CELL_LIMIT:
        check_below(source, x, "the size of one plane", plane, bounds.CELL_LIMIT)
        if window.padding_mode:
            check_below(
                *blame.output, "the size of one padded plane", padded_plane, bounds.CELL_LIMIT
            )
    planes = shape[: -len(window.axes)]
    check_output(*blame.output, planes, [axis.out for axis in window.axes])
    if len(window.axes) > 1:
        check_stretch(*blame.output, window.axes)
    if window.padding_mode:
        _check_padding(*blame.kernel, planes, window)
    if cells >= bounds.CELL_LIMIT:
        check_below(*blame.kernel, "the number of the kernel's cells", cells, bounds.KERNEL_LIMIT)
        what = "the number of a window's cells that can meet the input"
        check_below(*blame.kernel, what, window.trimmed().cells, bounds.CELL_LIMIT)
