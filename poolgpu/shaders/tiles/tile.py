"""Unrolled register tiles for small windows over two axes or more, forward and transposed."""

import math

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._tiles import build_tile, cannot_tile, tile_columns
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Planner, Variant, associative
from poolgpu.shaders.general.broadcast import lie_far_apart


def _cannot(problem: Problem) -> str | None:
    return "it is for two axes or more" if len(problem.axes) == 1 else cannot_tile(problem)


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    first, *middles, _ = problem.axes
    if problem.footprint is not None:
        return None
    if len(middles) > 1 and all(axis.terms > 2 and axis.stride == 1 for axis in middles):
        return "a block of pixels would be mostly halo"
    if first.writes == 1:
        return "there is one window along the first axis"
    if first.terms > tuning.tile_overlap * (1 if first.transposed else first.stride):
        return "the windows overlap enough for a scan"
    if (
        not first.transposed
        and first.stride >= tuning.long_stride
        and first.terms <= tuning.loop_overlap * first.stride
    ):
        return "the windows share too little to repay so long a step"
    if first.transposed and first.dilation == 1 and lie_far_apart(problem, tuning):
        return "the windows lie far enough apart for a broadcast"
    if len(problem.pooled) > 1 and problem.terms > tuning.tile_terms:
        return "a pass for each axis is faster"
    return None


def _is_heavy(problem: Problem) -> bool:
    """Whether a step has powers to take, many cells to compare, or many rows to load."""
    *upper, _ = problem.axes
    rows = math.prod(axis.stride for axis in upper if not axis.transposed)
    compares = problem.reducer.picks_cell and problem.terms > 16
    return problem.arithmetic.inner is not None or compares or rows > 2


def _build(problem: Problem, planner: Planner) -> None:
    columns = tile_columns(problem, planner, _is_heavy(problem))
    build_tile(problem, planner, columns, planner.tuning.tile_middle)


VARIANT = Variant(
    "tile",
    associative,
    _build,
    _cannot,
    _loses,
    is_baked=True,
    takes_footprints=True,
    takes_weights=True,
)
