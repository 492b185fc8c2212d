"""Small windows over channels_last input: the tile's shader, with vectors across the channels."""

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._tiles import build_tile, cannot_tile
from poolgpu.shaders._variant import Planner, Variant, associative, columns_across
from poolgpu.shaders.tiles import tile

_NARROW = 3
"""Neighbouring pixels share loads, but that repays a longer step only in wider windows."""


def _cannot(problem: Problem) -> str | None:
    if problem.channels == 1 or len(problem.axes) == 1:
        return "the channels are not innermost"
    return cannot_tile(problem)


def _build(problem: Problem, planner: Planner) -> None:
    tuning = planner.tuning
    middle = tuning.tile_middle * (2 if problem.axes[-2].terms > _NARROW else 1)
    build_tile(problem, planner, columns_across(problem, tuning.tile_channels), middle)


VARIANT = Variant(
    "channels-last",
    associative,
    _build,
    _cannot,
    tile.VARIANT.loses,
    is_baked=True,
    takes_footprints=True,
    takes_weights=True,
)
