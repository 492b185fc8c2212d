"""Checks the arguments that size windows, and gives the axes that they describe."""

import math
from typing import Any

from torch import Tensor

from poolgpu._checks import operands, values
from poolgpu._checks.limits import check_output, checked_stride
from poolgpu._checks.padding import padding_pairs
from poolgpu._checks.values import GivenSizes, ListLike, as_int, is_given, per_axis, refuse, shown
from poolgpu._ops import reducer
from poolgpu._ops.geometry.sliding import output_size, same_padding
from poolgpu._ops.geometry.window import Axis, adaptive_axis, span


def sliding_axes(
    shape: ListLike[int],
    dims: ListLike[int],
    given: GivenSizes,
    pairs: list[tuple[int, int]] | None,
    sizing: str,
    has_mode: bool,
    exact_fit: bool,
) -> list[Axis]:
    """The axes `dims` of `shape`, with their windows. Any `pairs` replace the given padding."""
    given_kernel, given_stride, given_padding, given_dilation = given
    kernels = per_axis(*given_kernel, len(dims), 1)
    strides = values.strides_or_kernel(*given_stride, kernels)
    dilations = per_axis(*given_dilation, len(dims), 1)
    spans = [span(kernel, dilations[i]) for i, kernel in enumerate(kernels)]
    pads = padding_pairs(*given_padding, spans) if pairs is None else pairs
    axes: list[Axis] = []
    for i, dim in enumerate(dims):
        size, stride = shape[dim], checked_stride(given, kernels[i], strides[i], dilations[i])
        begin, end = pads[i]
        if sizing.startswith("same"):
            begin, end = same_padding(size, spans[i], stride, sizing)
        out = output_size(size, spans[i], stride, begin, end, sizing, has_mode)
        if out < 1:
            rule = (
                f"the window spans {spans[i]} cells, but axis {dim} of the input {shown(shape)} "
                f"has {begin + size + end} with its padding, which leaves no output"
            )
            refuse(*given_kernel, rule)
        if exact_fit:
            _check_fit(dim, begin + size + end, spans[i], strides[i])
        axes.append(Axis(size, out, kernels[i], stride, dilations[i], begin, end))
    return axes


def check_footprint(footprint: Any, shape: ListLike[int], axes: ListLike[Axis]) -> None:
    kernels = [a.kernel for a in axes]
    if list(shape) != kernels:
        refuse("footprint", footprint, f"must have the kernel's shape, {shown(kernels)}")


def _check_fit(dim: int, padded: int, window: int, stride: int) -> None:
    extra = (padded - window) % stride
    if extra != 0:
        trim = f" or trim it by {extra}" if padded > window else ""
        rule = (
            f"windows of {window} cells at stride {stride} do not tile the {padded} padded cells "
            f"of axis {dim}; pad it by {stride - extra} more{trim}"
        )
        refuse("exact_fit", True, rule)


def adaptive_axes(x: Tensor, rank: int, given: Any, is_average: bool) -> list[Axis]:
    """For the `given` output_size. `x` may have the shapes that torch takes for that reducer."""
    shape, outs = operands.shape_of("input", x), values.each_axis("output_size", given, rank)
    # For an average to size 1, torch allows extra leading dimensions, and models rely on it.
    are_ones = [is_given(out) and as_int("output_size", out, given) == 1 for out in outs]
    if is_average and rank > 1 and len(shape) > rank + 2 and all(are_ones):
        operands.check_filled("input", x, shape[-rank:])
    else:
        operands.batch_shape(x, rank, len(shape) == rank + 1 or (is_average and rank < 3))
    axes: list[Axis] = []
    for i, each in enumerate(outs):
        is_kept = values.is_sequence(given) and not is_given(each)
        out = shape[i - rank] if is_kept else as_int("output_size", each, given)
        if out < 0:
            refuse("output_size", given, "must be at least 0")
        axes.append(adaptive_axis(shape[i - rank], out))
    return axes


def fractional_ints(name: str, value: Any, rank: int, least: int) -> ListLike[int]:
    values.each_axis(name, value, rank)
    return per_axis(name, value, rank, least)


def output_ratios(ratio: Any, rank: int) -> list[float]:
    if not is_given(ratio):
        refuse("output_size", None, "give either output_size or output_ratio")
    given = values.each_axis("output_ratio", ratio, rank)
    ratios = [values.as_real("output_ratio", each) for each in given]
    for each in ratios:
        if not (each >= 0 and each < math.inf):
            refuse("output_ratio", ratio, "must be finite and at least 0")
    return ratios


def fractional_need(out: int, kernel: int, rank: int) -> int:
    """The least size of an axis. In 3d, torch asks for one cell more than the windows need."""
    return out + kernel - 1 + int(rank == 3)


def fractional_axes(
    shape: ListLike[int], kernel_size: Any, outs: ListLike[int], name: str, given: Any
) -> list[Axis]:
    """The last axes of `shape`, with `outs` windows. Those come from the argument `name`."""
    rank = len(outs)
    kernels = fractional_ints("kernel_size", kernel_size, rank, 1)
    axes = [Axis(shape[i - rank], outs[i], kernels[i], 1, 1, 0, 0) for i in range(rank)]
    for a in axes:
        if fractional_need(a.out, a.kernel, rank) > a.size:
            rule = (
                f"{a.out} windows of {a.kernel} cells need an axis of "
                f"{fractional_need(a.out, a.kernel, rank)} cells, but one of the input "
                f"{shown(shape)} has {a.size}"
            )
            refuse(name, given, rule)
    return axes


def check_samples(given: Tensor, x: Tensor, shape: list[int], is_autocast: bool) -> None:
    """Checks `_random_samples`, which must have at least this `shape`."""
    sizes = list(operands.shape_of("_random_samples", given))
    operands.check_dtype("_random_samples", given, reducer.FLOATS)
    operands.check_device("_random_samples", given, x)
    if given.dtype != x.dtype and x.is_floating_point() and not is_autocast:
        refuse("_random_samples", given, "must have the input's dtype", is_type=True)
    if len(sizes) != 3 or sizes[0] < shape[0] or sizes[1:] != shape[1:]:
        rule = f"must have the shape (batch, channels, axes) = {shown(shape)}"
        refuse("_random_samples", given, rule)


def unpooled_length(size: int, kernel: int, stride: int, padding: int) -> int:
    """The shortest axis that pools to `size` cells, with `padding` cells at both ends together."""
    return (size - 1) * stride + kernel - padding


def unpooled_sizes(
    shape: ListLike[int], rank: int, given: GivenSizes, name: str, size: Any
) -> tuple[list[int], list[tuple[int, int]]]:
    """The pooled axes of unpooling's output, and the least and the most cells that each may have.

    `size` is the output's size, if it is given, and `name` is the caller's name for it.
    """
    given_kernel, given_stride, given_padding, _ = given
    kernels = per_axis(*given_kernel, rank, 1)
    strides = values.strides_or_kernel(*given_stride, kernels)
    pads, sizes = per_axis(*given_padding, rank, 0), values.entries(size)
    if is_given(size) and not values.is_sequence(size):
        refuse(name, size, "expected a sequence of ints", is_type=True)
    if is_given(size) and len(sizes) not in [rank, len(shape), rank + 2]:
        refuse(name, size, f"expected the full shape or its last {rank} sizes")
    outs: list[int] = []
    ranges: list[tuple[int, int]] = []
    for i in range(rank):
        usual = unpooled_length(shape[i - rank], kernels[i], strides[i], 2 * pads[i])
        low, high = usual - strides[i] + 1, usual + strides[i] - 1
        out = as_int(name, sizes[i - rank], size) if is_given(size) else usual
        if is_given(size) and (out < low or out > high):
            refuse(name, size, f"pooled axis {i} must have from {low} to {high} cells")
        if out < 1:
            blamed, value = (name, size) if is_given(size) else given_padding
            refuse(blamed, value, f"leaves no output: pooled axis {i} would have {out} cells")
        outs.append(out)
        ranges.append((low, high))
    blamed, value = (name, size) if is_given(size) else given_kernel
    check_output(blamed, value, shape[:-rank], outs)
    return outs, ranges
