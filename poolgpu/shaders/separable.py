"""Pools an axis at a time. Max takes the first axis last, which keeps its rule for ties."""

from poolgpu._problem import Problem
from poolgpu.shaders import window_nd
from poolgpu.shaders._stages import split_lines
from poolgpu.shaders._variant import ASSOCIATIVE, Planner, Variant

_MAX_DIRECT_TERMS = 4
_MIN_SHRINK = 2


def _cannot(problem: Problem) -> str | None:
    return None if len(problem.active) > 1 else "it is for two axes or more"


def _loses(problem: Problem) -> str | None:
    is_listed = problem.lines[0].kind == "listed"
    if is_listed and problem.terms <= _MAX_DIRECT_TERMS and not window_nd.VARIANT.cannot(problem):
        return "one pass reads fewer cells"
    return None


def _starts_across(problem: Problem) -> bool:
    """A pass across rows wastes no load, so a sum that shrinks there should shrink there first."""
    first = problem.lines[problem.active[0]]
    is_free = problem.reducer.kind != "select" and not problem.is_padded
    return is_free and first.reads >= _MIN_SHRINK * first.writes


def _build(problem: Problem, planner: Planner) -> None:
    early = problem.active[:1] if _starts_across(problem) else problem.active[1:]
    for stage in split_lines(problem, planner, early):
        planner.solve(stage)


VARIANT = Variant("separable", ASSOCIATIVE, _build, _cannot, _loses)
