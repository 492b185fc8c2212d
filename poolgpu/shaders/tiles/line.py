"""Small 1d windows: the tile's shader on one row, with four results or more to a thread."""

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._tiles import build_tile, cannot_tile
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Planner, Variant, associative


def _cannot(problem: Problem) -> str | None:
    return "it is for one axis" if len(problem.axes) > 1 else cannot_tile(problem)


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    (axis,) = problem.axes
    if axis.out == 1 and not axis.is_plain:
        return "there is one window"
    if axis.terms > tuning.line_overlap * (1 if axis.transposed else axis.stride):
        return "the windows overlap enough for a scan"
    return None


def _build(problem: Problem, planner: Planner) -> None:
    (axis,) = problem.axes
    results = planner.tuning.line_results
    build_tile(problem, planner, results * (1 if axis.transposed else min(axis.stride, 2)), 1)


VARIANT = Variant(
    "line-x4",
    associative,
    _build,
    _cannot,
    _loses,
    is_baked=True,
    takes_footprints=True,
    takes_weights=True,
)
