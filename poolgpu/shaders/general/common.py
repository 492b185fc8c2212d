"""Which problems take the *general* shaders, and the one form in which those see them all.

A window that is derived from the input's size, as in adaptive and spatial pyramid pooling, is new
at each call of a program whose images vary. A compile for it would never be repaid. A general
shader reads from its uniforms all that a size can change: the window, how it is placed, its divisor
and the width of its winners. The choice follows from the call alone, so that no result depends on
earlier calls.
"""

import math

from poolgpu.shaders._problem import Problem, plain_axis

RANK = 3
"""The axes of a window in a general shader. One with fewer gets more, each of one cell."""

# `tune` cannot set these: they weigh compile time, and it times only repeated calls.
_FEW_WINDOWS = 12
_LONG_STRIDE = 8
"""From here on, a loop over a window is as fast as unrolled code."""
_COMMON_KERNEL = 3
_MANY_CELLS = 1 << 21


def has_channels(problem: Problem) -> bool:
    """Whether the last axis is no part of the window, so that threads take several of its cells."""
    last = problem.axes[-1]
    return problem.channels > 1 or (last.is_plain and last.size > _FEW_WINDOWS)


def _window_rank(problem: Problem) -> int:
    return len(problem.axes) - has_channels(problem)


def is_placed_simply(problem: Problem) -> bool:
    """Whether `general_window` in `parts/windows.wgsl` finds the windows of every axis."""
    axes = (*problem.axes, *filter(None, (axis.divisor_axis for axis in problem.axes)))
    return all(axis.kind in ("sliding", "adaptive") and axis.dilation == 1 for axis in axes)


def cannot_generalize(problem: Problem) -> str | None:
    if not is_placed_simply(problem):
        return "the windows are dilated, or neither sliding nor adaptive"
    if problem.is_padded:
        return "the padding has a mode"
    return f"the window has more than {RANK} axes" if _window_rank(problem) > RANK else None


def reason_to_unroll(problem: Problem) -> str | None:
    """Why this window is worth a shader of its own, or None if it may follow the input's size."""
    pooled = [problem.axes[at] for at in problem.pooled]
    cells = problem.outer * math.prod(axis.size for axis in problem.axes)
    # There are few such windows to compile, and on so many cells unrolling gains milliseconds.
    shapes = {(axis.kind, axis.kernel, axis.stride) for axis in pooled}
    is_common = all(axis.kind == "sliding" and axis.kernel <= _COMMON_KERNEL for axis in pooled)
    if is_common and len(shapes) <= 1 and cells >= _MANY_CELLS:
        return "the window is a common one, and there are many cells"
    if problem.is_adaptive:
        return None
    if problem.targets[0].name == "partial":
        return "it is a stage of a larger window"
    if any(axis.out > 1 and axis.kernel > 2 * axis.stride for axis in pooled):
        return "the windows overlap"
    axes = pooled or problem.axes
    if any(axis.out > _FEW_WINDOWS and axis.stride < _LONG_STRIDE for axis in axes):
        return "the windows are many and small"
    return None


def generalized(problem: Problem) -> Problem:
    """The problem with `RANK` axes before any channels. Those of an average all have a divisor."""
    axes = (plain_axis(1),) * (RANK - _window_rank(problem)) + problem.axes
    arithmetic = problem.arithmetic
    if arithmetic.values.kind == "float" and (problem.reducer.is_linear or arithmetic.inner):
        divided = (
            axis._replace(
                divisor_axis=axis.divisor_axis or plain_axis(axis.out),
                divides_source=problem.is_transposed,
            )
            for axis in axes[:RANK]
        )
        axes = (*divided, *axes[RANK:])
    return problem._replace(axes=axes)
