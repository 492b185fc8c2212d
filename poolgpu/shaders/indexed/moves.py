"""The passes that make each result from one element, and so have one variant each."""

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import Planner, Variant, launch_each, named
from poolgpu.shaders.general.common import is_placed_simply, reason_to_unroll


def _build(problem: Problem, planner: Planner) -> None:
    reads = len(problem.sources + problem.sides) + len(problem.tables) * len(problem.axes)
    name = problem.reducer.name
    is_general = name == "indices" and is_placed_simply(problem) and not reason_to_unroll(problem)
    launch = launch_each(problem, f"indexed/{name}.wgsl", reads)
    planner.dispatch(problem, launch._replace(is_general=is_general))


VARIANTS = tuple(
    Variant(name, named(name), _build) for name in ("indices", "gather", "copy", "fill")
)
