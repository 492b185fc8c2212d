"""The median of a window whose cells one thread can hold."""

import math

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._tiles import build_tile, cannot_tile
from poolgpu.shaders._unroll import median_network
from poolgpu.shaders._variant import Planner, Variant, least_group, named

MAX_CELLS = 441
MAX_SORTED = 49
"""Above this, a sorting network takes too long to compile, and the median's bits are searched."""
_WINDOWS_PER_CELL = 256
"""That search compiles the slower the more cells it has, and only many windows repay it."""


def _cannot(problem: Problem) -> str | None:
    if problem.arithmetic.values.bits > 32:
        return "the keys have 64 bits"
    if problem.cells > MAX_CELLS:
        return f"the window has more than {MAX_CELLS} cells"
    return cannot_tile(problem)


def _loses(problem: Problem) -> str | None:
    # Narrow results put several searches in one shader, and narrow keys have few digits to count.
    weight = least_group(problem) * 32 // problem.arithmetic.values.bits
    is_little = math.prod(problem.target_shape) < _WINDOWS_PER_CELL * problem.cells * weight
    if problem.cells > MAX_SORTED and is_little:
        return "there is too little work to repay so long a compile"
    return None


def _build(problem: Problem, planner: Planner) -> None:
    searches = problem.cells > MAX_SORTED
    columns = 1 if searches else 4 if problem.cells <= 25 else 2
    bits = problem.arithmetic.values.bits
    turns = 1 + (bits + 1) * least_group(problem) if searches else 1
    ranking = bits * problem.cells if searches else len(median_network(problem.cells))
    compares = ranking + problem.cells  # The last round finds the cell that holds the median.
    build_tile(problem, planner, columns, 1, "median_tile.wgsl", turns, compares, searches=searches)


VARIANT = Variant("median-tile", named("median"), _build, _cannot, _loses, is_baked=True)
