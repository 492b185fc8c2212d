"""Long windows along rows on a GPU: a team of threads shares each, so that its loads coalesce."""

import math

from poolgpu._core.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import (
    LOOP_OVERLAP,
    MAX_STREAM,
    Launch,
    Planner,
    Variant,
    associative,
    least_group,
    reads_in_order,
    word_group,
)

_MIN_TERMS = 33
"""Shorter windows fill a cache line or less, and a thread each reads them as well."""
_TURNS = 4
"""The turns that a thread should take, to repay its part in the team's tree."""


def _cannot(problem: Problem) -> str | None:
    axis = problem.axes[0]
    if axis.transposed or not reads_in_order(problem):
        return "a window's cells are not neighbours in memory"
    if axis.out > 1 and least_group(problem) > 1:
        return "teams would share the words of a narrow result"
    return f"a window has more than {MAX_STREAM} cells" if axis.terms > MAX_STREAM else None


def _loses(problem: Problem) -> str | None:
    axis = problem.axes[0]
    if axis.terms * axis.out > LOOP_OVERLAP * axis.size:
        return "the windows overlap enough for a scan"
    return "the windows are short" if axis.terms < _MIN_TERMS else None


def _build(problem: Problem, planner: Planner) -> None:
    terms, windows = problem.axes[0].terms, math.prod(problem.target_shape)
    words = word_group(problem.sources)
    chunk = max(4, words)
    team = min(planner.tuning.workgroup, 1 << (ceil_div(terms, chunk * _TURNS) - 1).bit_length())
    planner.dispatch(
        problem,
        Launch(
            "cooperative.wgsl",
            windows * team,
            thread_work=ceil_div(terms + words, team * chunk) * chunk + team.bit_length(),
            uniforms={"team": team},
            baked={"words": words, "chunk": chunk, "has_barriers": True},
        ),
    )


VARIANT = Variant("cooperative", associative, _build, _cannot, _loses, is_for_gpus=True)
