"""The passes that make each result from one element, and so have one variant each."""

from poolgpu.shaders._each import dispatch_each
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import Planner, Variant, named


def _build(problem: Problem, planner: Planner) -> None:
    reads = len(problem.sources + problem.sides) + len(problem.tables) * len(problem.axes)
    dispatch_each(problem, planner, f"{problem.reducer.name}.wgsl", reads)


VARIANTS = tuple(
    Variant(name, named(name), _build) for name in ("indices", "gather", "copy", "fill")
)
