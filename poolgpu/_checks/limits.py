"""Refuses the sizes that are past the numbers in `bounds.py`, on every backend.

Most keep 32-bit positions from overflowing. The others keep a call's cost in step with its tensors.
Where one comparison stands before several checks, it leaves a compiled graph with a single guard.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._checks import bounds
from poolgpu._checks.values import Argument, GivenSizes, ListLike, refuse
from poolgpu._ops.geometry.window import Axis, Window, span
from poolgpu._platform.recorders import larger, smaller
from poolgpu._platform.torch_private import is_torch_export


def product(sizes: Sequence[int]) -> int:
    """A function of our own, so that TorchScript can replace it with one that does not overflow."""
    return math.prod(list(sizes))


def is_known(condition: bool) -> bool:
    """`condition`, or False if a graph that is being recorded has it depend on a tensor's data."""
    if not torch.compiler.is_compiling():
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def is_always_past(value: int, limit: int) -> bool:
    """`is_past` without a guard: a graph that is being recorded must be past it at every size."""
    if not torch.compiler.is_compiling():
        return value >= limit
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(value >= limit)


def is_past(value: int, limit: int) -> bool:
    """Whether a size is too large. An exported model runs torch's ops, which have no such limit."""
    if not torch.compiler.is_compiling():
        return value >= limit
    return not is_torch_export() and is_known(value >= limit)


def check_below(name: str, argument: Any, what: str, value: int, limit: int) -> None:
    if is_past(value, limit):
        bits = math.frexp(float(limit))[1] - 1
        refuse(name, argument, f"{what} is {value}, and the limit is below 2**{bits}")


def check_rank(name: str, x: Tensor, ndim: int) -> None:
    if ndim > bounds.MAX_RANK:
        refuse(name, x, f"has {ndim} dimensions, and the limit is {bounds.MAX_RANK}")


def check_axis_count(name: str, argument: Any, count: int) -> None:
    if count > bounds.MAX_AXES:
        refuse(name, argument, f"pools {count} axes, and the limit is {bounds.MAX_AXES}")


def checked_stride(given: GivenSizes, kernel: int, stride: int, dilation: int) -> int:
    """Checks one axis's kernel, stride and dilation, and gives the stride to use.

    A stride of `AXIS_LIMIT` or more is shortened. Either way only the first window fits.
    """
    limit = bounds.AXIS_LIMIT
    if not is_past(larger(product([kernel, dilation]), stride), limit):
        return stride
    given_kernel, given_stride, _, given_dilation = given
    check_below(*given_kernel, "the kernel", kernel, limit)
    check_below(*given_dilation, "the dilation", dilation, limit)
    check_below(*given_dilation, "the dilated kernel", span(kernel, dilation), limit)
    check_below(*given_stride, "the stride", stride, bounds.STRIDE_LIMIT)
    return smaller(stride, limit - 1)


def check_output(name: str, argument: Any, planes: ListLike[int], outs: ListLike[int]) -> None:
    """Refuse too large an output. `name` is the argument that sets its size."""
    for out in outs:
        check_below(name, argument, "an axis of the output", out, bounds.AXIS_LIMIT)
    cells = product(outs)
    check_below(name, argument, "the size of one plane of the output", cells, bounds.CELL_LIMIT)
    cells = product([cells, product(planes)])
    if is_always_past(cells, bounds.OUTPUT_LIMIT):  # The batch's size may depend on data.
        check_below(name, argument, "the size of the output", cells, bounds.OUTPUT_LIMIT)


def check_stretch(name: str, argument: Any, axes: ListLike[Axis], count: int = 1) -> None:
    """Refuse windows that stretch some `axes` and shrink others, in each of `count` boxes.

    Each window along a stretched axis may read all the cells of the others again.
    """
    cells, outs = product([a.size for a in axes]), product([a.out for a in axes])
    extra = count * (product([larger(a.size, a.out) for a in axes]) - 4 * (cells + outs))
    if is_past(extra, bounds.STRETCH_LIMIT) and (
        product([a.out if a.out > 4 * a.size else 1 for a in axes]) > bounds.FEW_WINDOWS
    ):
        what = "it stretches one axis and shrinks another, so the number of cells read again"
        check_below(name, argument, what, extra, bounds.STRETCH_LIMIT)


def check_axes(
    x: Argument,
    planes: ListLike[int],
    axes: ListLike[Axis],
    has_mode: bool,
    kernel: Argument,
    output: Argument,
) -> None:
    """Refuse an input `x`, its padding or its output for their sizes."""
    for a in axes:
        if a.begin + a.size + a.end >= bounds.AXIS_LIMIT:
            check_below(*x, "a pooled axis", a.size, bounds.AXIS_LIMIT)
            check_below(*output, "a padded axis", a.begin + a.size + a.end, bounds.AXIS_LIMIT)
    cells = product([a.size for a in axes])
    padded = product([a.begin + a.size + a.end for a in axes])
    if padded >= bounds.CELL_LIMIT:
        check_below(*x, "the size of one plane", cells, bounds.CELL_LIMIT)
        if has_mode:
            check_below(*output, "the size of one padded plane", padded, bounds.CELL_LIMIT)
    check_output(*output, planes, [a.out for a in axes])
    if len(axes) > 1:
        check_stretch(*output, axes)
    if has_mode:
        # Each cell of such padding costs as much as one of the input's. But a small image may well
        # have a kernel of many times its side.
        extra = padded - larger(32 * cells, smaller(1024 * cells, 1 << 20))
        if is_past(extra, 1):
            what = "under a padding_mode its padding dwarfs the input. The number of excess cells"
            check_below(*kernel, what, product([extra, product(planes)]), bounds.PADDING_LIMIT)


def check_long_blur(kernel_size: Any, cells: int, axes: ListLike[Axis]) -> None:
    """A long blur multiplies every cell of its padding by every tap, even if that holds zeros."""
    longest = max([a.kernel for a in axes])
    check_below("kernel_size", kernel_size, "a blur's kernel", longest, bounds.BLUR_KERNEL_LIMIT)
    for a in axes:
        lines = cells // a.size
        products = product([lines, a.begin + a.end - 2 * a.size, a.kernel])
        what = "the padding dwarfs an axis, and the number of products with it"
        check_below("kernel_size", kernel_size, what, products, bounds.BLUR_PRODUCTS_LIMIT)
        cells = lines * a.out


def check_window(
    x: Argument, planes: Sequence[int], window: Window, kernel: Argument, output: Argument
) -> None:
    """Refuse a `window` past the limits. An error names the input, the `kernel` or the `output`."""
    if is_torch_export():
        return
    check_axes(x, planes, window.axes, window.padding_mode is not None, kernel, output)
    if (cells := window.cells) >= bounds.CELL_LIMIT:
        check_below(*kernel, "the number of the kernel's cells", cells, bounds.KERNEL_LIMIT)
        what = "the number of a window's cells that can meet the input"
        check_below(*kernel, what, window.trimmed().cells, bounds.CELL_LIMIT)
