"""Turns a window into a problem's axes."""

import math
from fractions import Fraction

from poolgpu._ops.divisor import Divisor, counted_cells
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu.shaders._problem import PassAxis, plain_axis


def _pass_axis(axis: Axis, window: Window, cells: tuple[int, int], skip: int = 0) -> PassAxis:
    """Only taps in the range `cells` count. `skip` is where a listed axis's starts begin."""
    pass_axis = PassAxis(axis.size, axis.out, axis.kernel, 1, 1, 0, *cells)
    if window.placement == "adaptive":
        return pass_axis._replace(kind="adaptive", whole_size=axis.size, whole_out=axis.out)
    if window.placement == "listed":
        return pass_axis._replace(kind="listed", skip=skip)
    # A stride or a dilation that has no effect becomes 1, so that more calls share a shader.
    return pass_axis._replace(
        stride=axis.stride if axis.out > 1 else 1,
        dilation=axis.dilation if axis.kernel > 1 else 1,
        begin=axis.begin,
        is_binomial=window.is_binomial and axis.kernel > 1,
    )


def _constant_count(pass_axis: PassAxis) -> int | None:
    """How many taps count in each window, or None if that varies."""
    first, last = len(pass_axis.taps(0)), len(pass_axis.taps(pass_axis.out - 1))
    if pass_axis.kind == "adaptive":
        return None if pass_axis.size % pass_axis.out else first
    return max(first, 1) if pass_axis.out == 1 or first == last == pass_axis.kernel else None


def _as_sliding(pass_axis: PassAxis) -> PassAxis:
    """An adaptive axis as a sliding one, if its windows are equal and do not overlap."""
    if pass_axis.kind != "adaptive" or pass_axis.size % pass_axis.out:
        return pass_axis
    out, kernel = pass_axis.out, pass_axis.size // pass_axis.out
    return plain_axis(pass_axis.size)._replace(
        out=out, kernel=kernel, stride=kernel if out > 1 else 1
    )


def _merged(pass_axes: list[PassAxis]) -> list[PassAxis]:
    """Merges neighbours that are pooled whole, and drops axes of one cell. No winner changes."""
    merged: list[PassAxis] = []
    for pass_axis in pass_axes:
        if merged and merged[-1].is_whole and pass_axis.is_whole:
            size = merged.pop().size * pass_axis.size
            pass_axis = pass_axis._replace(size=size, kernel=size, high=size)
        merged.append(pass_axis)
    return [axis for axis in merged if not (axis.is_plain and axis.size == 1)] or merged[-1:]


def _transposed(axis: PassAxis, over_padding: bool) -> PassAxis:
    if over_padding:
        axis = axis._replace(size=axis.high - axis.low, begin=axis.begin + axis.low)
    axis = axis._replace(low=0, high=axis.size)
    return axis if axis.is_plain else axis._replace(transposed=True, divides_source=True)


def reads_padding_cells(window: Window) -> bool:
    """Whether the padding repeats cells, so that a transpose first runs over the padded input."""
    return window.padding_mode not in (None, "constant") and any(
        axis.begin or axis.end for axis in window.axes
    )


def tap_axes(window: Window, has_indices: bool) -> list[PassAxis]:
    """One for each of the window's axes. `has_indices` sets the index strides that winners need."""
    trimmed, pass_axes = window.trimmed(), []
    for at, axis in enumerate(trimmed.axes):
        pass_axis = _pass_axis(axis, trimmed, trimmed.real_cells(axis), sum(window.outs[:at]))
        index_stride = math.prod(later.kernel for later in trimmed.axes[at + 1 :])
        pass_axes.append(
            pass_axis._replace(index_stride=index_stride) if has_indices else _as_sliding(pass_axis)
        )
    return pass_axes


def lower_axes(
    window: Window, has_indices: bool, divisor: Divisor, is_transposed: bool
) -> tuple[tuple[PassAxis, ...], Fraction]:
    """The fewest axes for `window`, and the factor of the divisor that all windows share."""
    pass_axes = tap_axes(window, has_indices)
    common = Fraction(divisor if isinstance(divisor, int) else 1, 1)
    if isinstance(divisor, str):
        common /= window.taps if divisor == "overhang" else 1
        # With a footprint the divisor is no product of the axes', and an operand gives it.
        for at, axis in enumerate(window.axes if window.footprint is None else ()):
            counted = _pass_axis(axis, window, counted_cells(window, axis, divisor))
            count = _constant_count(counted)
            common *= count or 1
            pass_axes[at] = pass_axes[at]._replace(divisor_axis=None if count else counted)

    pass_axes = _merged(pass_axes)
    if is_transposed:
        pass_axes = [_transposed(pass_axis, reads_padding_cells(window)) for pass_axis in pass_axes]
    return tuple(pass_axes), common
