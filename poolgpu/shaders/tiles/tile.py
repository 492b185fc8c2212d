"""Small windows, forward and transposed, as unrolled blocks of results.

The three variants share `tile.wgsl`. `line-x4` is for one axis, `channels-last` for input whose
channels are innermost, and `tile` for the rest.
"""

import math

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Planner, Variant, associative, columns_across
from poolgpu.shaders.general.broadcast import lie_far_apart
from poolgpu.shaders.tiles.blocks import cannot_tile, tile_columns, tile_launch

_NARROW = 3
"""Neighbouring pixels share loads, but that repays a longer turn only in wider windows."""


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
    if first.terms > tuning.tile_overlap * first.forward.stride:
        return "the windows overlap enough for a scan"
    if (
        not first.transposed
        and first.stride >= tuning.long_stride
        and first.terms <= tuning.loop_overlap * first.stride
    ):
        return "the windows share too little to repay so long a turn"
    if first.transposed and first.dilation == 1 and lie_far_apart(problem, tuning):
        return "the windows lie far enough apart for a broadcast"
    if len(problem.pooled) > 1 and problem.terms > tuning.tile_terms:
        return "a pass for each axis is faster"
    return None


def _is_heavy(problem: Problem) -> bool:
    """Whether a turn has powers to take, many cells to compare, or many rows to load."""
    *upper, _ = problem.axes
    rows = math.prod(axis.stride for axis in upper if not axis.transposed)
    compares = problem.reducer.picks_cell and problem.terms > 16
    return problem.arithmetic.inner is not None or compares or rows > 2


def _build(problem: Problem, planner: Planner) -> None:
    columns = tile_columns(problem, planner, _is_heavy(problem))
    planner.dispatch(*tile_launch(problem, planner, columns, planner.tuning.tile_middle))


def _cannot_channels_last(problem: Problem) -> str | None:
    if problem.channels == 1 or len(problem.axes) == 1:
        return "the channels are not innermost"
    return cannot_tile(problem)


def _build_channels_last(problem: Problem, planner: Planner) -> None:
    columns = columns_across(problem, planner.tuning.tile_channels)
    middle = planner.tuning.tile_middle * (2 if problem.axes[-2].terms > _NARROW else 1)
    planner.dispatch(*tile_launch(problem, planner, columns, middle))


def _cannot_line(problem: Problem) -> str | None:
    return "it is for one axis" if len(problem.axes) > 1 else cannot_tile(problem)


def _line_loses(problem: Problem, tuning: Tuning) -> str | None:
    (axis,) = problem.axes
    if axis.out == 1 and not axis.is_plain:
        return "there is one window"
    if axis.terms > tuning.line_overlap * axis.forward.stride:
        return "the windows overlap enough for a scan"
    return None


def _build_line(problem: Problem, planner: Planner) -> None:
    columns = planner.tuning.line_results * min(problem.axes[0].forward.stride, 2)
    planner.dispatch(*tile_launch(problem, planner, columns, 1))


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
CHANNELS_LAST = VARIANT._replace(
    name="channels-last", build=_build_channels_last, cannot=_cannot_channels_last
)
LINE = VARIANT._replace(name="line-x4", build=_build_line, cannot=_cannot_line, loses=_line_loses)
