"""Pools the later axes first and the first axis last, which keeps max's rule for ties."""

from poolgpu._problem import Problem
from poolgpu.shaders import window_nd
from poolgpu.shaders._stages import split_lines
from poolgpu.shaders._variant import ASSOCIATIVE, Planner, Variant

_MAX_DIRECT_TERMS = 4


def _cannot(problem: Problem) -> str | None:
    return None if len(problem.active) > 1 else "it is for two axes or more"


def _loses(problem: Problem) -> str | None:
    is_listed = problem.lines[0].kind == "listed"
    if is_listed and problem.terms <= _MAX_DIRECT_TERMS and not window_nd.VARIANT.cannot(problem):
        return "one pass reads fewer cells"
    return None


def _build(problem: Problem, planner: Planner) -> None:
    for stage in split_lines(problem, planner, problem.active[1:]):
        planner.solve(stage)


VARIANT = Variant("separable", ASSOCIATIVE, _build, _cannot, _loses)
