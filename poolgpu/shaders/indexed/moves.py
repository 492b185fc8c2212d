"""The passes that make each result from one element, and so have one variant each."""

from poolgpu.shaders._each import dispatch_each
from poolgpu.shaders._general import fixed_window, is_placed_simply
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import Planner, Variant, named


def _build(problem: Problem, planner: Planner) -> None:
    reads = len(problem.sources + problem.sides) + len(problem.tables) * len(problem.axes)
    name = problem.reducer.name
    is_general = name == "indices" and is_placed_simply(problem) and not fixed_window(problem)
    dispatch_each(problem, planner, f"indexed/{name}.wgsl", reads, is_general=is_general)


VARIANTS = tuple(
    Variant(name, named(name), _build) for name in ("indices", "gather", "copy", "fill")
)
