"""Checks the arguments that size windows, and gives the axes that they describe."""

from typing import Any

from poolgpu._checks.limits import checked_stride
from poolgpu._checks.padding import padding_pairs
from poolgpu._checks.values import GivenSizes, ListLike, per_axis, refuse, shown, strides_or_kernel
from poolgpu._ops.geometry.sliding import output_size, same_padding
from poolgpu._ops.geometry.window import Axis, span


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
    strides = strides_or_kernel(*given_stride, kernels)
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
