"""Plain loops over any window: the fallback, and the check on the other variants."""

import math
from functools import partial

import numpy as np

from poolgpu._ops.geometry.footprint import grid
from poolgpu._ops.geometry.window import binomial_weights
from poolgpu._ops.reducer import Reducer
from poolgpu.shaders._problem import FORMATS, Array, Problem
from poolgpu.shaders._threads import MAX_CHAIN, MAX_TURNS
from poolgpu.shaders._variant import Context, Recipe, Variant, launch_each

_MAX_AXES = 6
"""More axes, with their divisor axes, would not fit the uniforms."""


def _cannot(problem: Problem) -> str | None:
    if len(problem.axes) > _MAX_AXES:
        return f"there are more than {_MAX_AXES} axes"
    if max(axis.terms for axis in problem.axes) > MAX_CHAIN:
        return f"an axis has more than {MAX_CHAIN} terms"
    # A loop takes one turn more than its count, so short inner loops weigh more than their terms.
    if math.prod(axis.terms + 1 for axis in problem.axes) > MAX_TURNS // 4:
        return "the loops would be too long"
    if problem.reducer.name == "put" and problem.terms > MAX_CHAIN:
        return f"more than {MAX_CHAIN} windows cover a cell"
    return None


def _weights(problem: Problem, taps: int) -> np.ndarray:
    """A row for each tap, and a column for each axis."""
    weights = np.zeros((taps, len(problem.axes)), problem.arithmetic.real.name)
    for column, axis in zip(weights.T, problem.axes, strict=True):
        column[: axis.kernel] = binomial_weights(axis.kernel, problem.arithmetic.real.bits)
    return weights


def _build(problem: Problem, context: Context) -> Recipe:
    extras = []
    if problem.footprint is not None:
        taps = partial(grid, problem.footprint, (problem.cells,))
        extras.append(context.scratch("taps", Array(FORMATS["bool"], 1, problem.cells), taps))
    if any(axis.is_binomial for axis in problem.axes):
        most = max(axis.kernel for axis in problem.axes)
        array = Array(problem.arithmetic.real, 1, most * len(problem.axes))
        extras.append(context.scratch("weights", array, partial(_weights, problem, most)))
    # The axes' own kinds, and never `dense`, so that one shader serves any dilation.
    baked = {"transposed": problem.is_transposed, "kinds": tuple(a.kind for a in problem.axes)}
    launch = launch_each(problem, "general/window_nd.wgsl", problem.terms)
    yield launch._replace(extras=tuple(extras), baked=baked)


def _serves(reducer: Reducer) -> bool:
    return reducer.is_associative or reducer.name == "put"


VARIANT = Variant(
    "window-nd",
    _build,
    _cannot,
    serves=_serves,
    is_general=True,
    takes_footprints=True,
    takes_weights=True,
)
