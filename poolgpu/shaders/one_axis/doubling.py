"""Large windows along rows on a GPU, where a scan's loads would not coalesce."""

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import Operand, Problem
from poolgpu.shaders._threads import least_group
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant
from poolgpu.shaders.one_axis import scan

_SHARED_BITS = 16_384 * 8
"""The workgroup memory that every adapter has."""


def _cannot(problem: Problem) -> str | None:
    axis = problem.axes[0]
    if len(problem.axes) > 1 or (axis.kind, axis.stride, axis.dilation) != ("sliding", 1, 1):
        return "it is for windows that slide along rows, a cell at a time"
    is_countable = problem.outer * (axis.writes + min(axis.kernel, 4096)) < 1 << 30
    return None if is_countable else "the rows, with their padding, are too many to number"


def _build(problem: Problem, context: Context) -> Recipe:
    (axis,), workgroup, group = problem.axes, context.tuning.workgroup, least_group(problem)
    cells = min(
        context.tuning.span_cells, _SHARED_BITS // problem.arithmetic.carry.bits // workgroup
    )
    span = cells * workgroup
    extras: tuple[Operand, ...] = ()
    if axis.kernel > span // 2:
        taps = starts = span // 2
        extent = ceil_div(axis.writes, starts) * starts
        extras = yield from scan.plan_cores(problem, context, starts, extent // starts)
    else:
        taps, starts = axis.kernel, (span - axis.kernel + 1) // group * group
        extent = ceil_div(axis.writes + axis.kernel - 1, group) * group
    yield Launch(
        problem,
        "one_axis/doubling.wgsl",
        ceil_div(problem.outer * extent, starts) * workgroup,
        thread_work=cells + ceil_div(starts, workgroup * group) * group,
        group=group,
        load_bits=32,
        extras=extras,
        uniforms={
            "rows": problem.outer,
            "extent": extent,  # The positions that a row takes.
            "starts": starts,  # The windows of a workgroup.
            "taps": taps,  # The cells of a window that lie in the span.
            "begin": axis.forward.begin,
        },
        baked={"span_cells": cells, "has_barriers": True},
    )


VARIANT = Variant("doubling", _build, _cannot, scan.VARIANT.loses, is_for_gpus=True)
