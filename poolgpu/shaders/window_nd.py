"""Plain loops over any window: the fallback, and the check on the other variants."""

import math

from poolgpu._core.reducer import Reducer
from poolgpu.shaders._each import dispatch_each
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import MAX_CHAIN, MAX_TURNS, Planner, Variant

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


def _build(problem: Problem, planner: Planner) -> None:
    baked = {
        "transposed": any(axis.transposed for axis in problem.axes),
        "kinds": tuple(axis.kind for axis in problem.axes),
    }
    dispatch_each(problem, planner, "window_nd.wgsl", problem.terms, baked=baked)


def _serves(reducer: Reducer) -> bool:
    return reducer.is_associative or reducer.name == "put"


VARIANT = Variant("window-nd", _serves, _build, _cannot)
