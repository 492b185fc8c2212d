"""The median of a small window, by a sorting network in registers."""

from poolgpu._problem import Problem
from poolgpu.shaders._variant import Planner, Variant
from poolgpu.shaders.tile import build_tile, cannot_tile

_MAX_CELLS = 49


def _cannot(problem: Problem) -> str | None:
    if problem.reducer.values.bits > 32:
        return "the keys have 64 bits"
    if problem.cells > _MAX_CELLS:
        return f"the window has more than {_MAX_CELLS} cells"
    return cannot_tile(problem)


def _build(problem: Problem, planner: Planner) -> None:
    build_tile(problem, planner, 4 if problem.cells <= 25 else 2, 1, "median_tile.wgsl")


VARIANT = Variant("median-tile", ("median",), _build, _cannot, is_baked=True)
