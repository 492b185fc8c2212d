"""Long windows along rows on a GPU: a team of threads shares each, so that its loads coalesce."""

import math

from poolgpu._core.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import (
    MAX_STREAM,
    Launch,
    Planner,
    Variant,
    associative,
    least_group,
    reads_in_order,
    word_group,
)


def _cannot(problem: Problem) -> str | None:
    axis = problem.axes[0]
    if axis.transposed or not reads_in_order(problem):
        return "a window's cells are not neighbours in memory"
    if axis.out > 1 and least_group(problem) > 1:
        return "teams would share the words of a narrow result"
    return f"a window has more than {MAX_STREAM} cells" if axis.terms > MAX_STREAM else None


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    axis = problem.axes[0]
    if axis.terms * axis.out > tuning.loop_overlap * axis.size:
        return "the windows overlap enough for a scan"
    return "the windows are short" if axis.terms < tuning.team_terms else None


def _build(problem: Problem, planner: Planner) -> None:
    terms, windows = problem.axes[0].terms, math.prod(problem.target_shape)
    words = word_group(problem.sources)
    chunk, tuning = max(4, words), planner.tuning
    team = min(tuning.workgroup, 1 << (ceil_div(terms, chunk * tuning.team_turns) - 1).bit_length())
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
