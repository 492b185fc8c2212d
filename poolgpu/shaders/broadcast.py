"""The transpose of a sum over whole rows."""

from poolgpu._problem import Problem
from poolgpu.shaders._each import row_threads
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Launch, Planner, Variant


def _cannot(problem: Problem, tuning: Tuning) -> str | None:
    line = problem.lines[0]
    is_whole = line.kind == "sliding" and line.out == line.dilation == 1 and not line.share
    if (
        len(problem.lines) == 1
        and line.transposed
        and is_whole
        and 0 <= line.begin <= line.kernel - line.size
    ):
        return None
    return "it is for the backward of one window over a row"


def _build(problem: Problem, planner: Planner) -> None:
    # A side is loaded for each cell, which makes a narrower thread as long.
    group = max(4, planner.tuning.broadcast // (2 if problem.sides else 1))
    planner.dispatch(problem, Launch("broadcast.wgsl", row_threads(problem, group), group=group))


VARIANT = Variant("broadcast", ("sum", "weighted"), _build, _cannot, is_baked=True)
