"""The transpose of a sum along rows where windows lie far apart, as in global pooling."""

from poolgpu._problem import Problem
from poolgpu.shaders._each import row_threads
from poolgpu.shaders._variant import Launch, Planner, Variant

_MAX_TERMS = 64
_MIN_STRIDE = 9


def _cannot(problem: Problem) -> str | None:
    line = problem.lines[0]
    if len(problem.lines) > 1 or not line.transposed or line.kind != "sliding" or line.dilation > 1:
        return "it is for the backward of undilated windows along rows"
    return f"more than {_MAX_TERMS} windows cover a cell" if line.terms > _MAX_TERMS else None


def _loses(problem: Problem) -> str | None:
    line = problem.lines[0]
    return "the windows lie close together" if line.out > 1 and line.stride < _MIN_STRIDE else None


def _build(problem: Problem, planner: Planner) -> None:
    line = problem.lines[0]
    is_whole = line.out == 1 and not line.share and 0 <= line.begin <= line.kernel - line.size
    # With more to do for each cell, a narrower thread is as long.
    group = max(4, planner.tuning.broadcast // (1 if is_whole and not problem.sides else 2))
    threads = row_threads(problem, group)
    planner.dispatch(
        problem, Launch("broadcast.wgsl", threads, group, baked={"is_whole": is_whole})
    )


VARIANT = Variant("broadcast", ("sum", "weighted"), _build, _cannot, _loses, is_baked=True)
