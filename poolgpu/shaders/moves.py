"""The passes that make each result from one element, and so have one variant each."""

from poolgpu._problem import Problem
from poolgpu.shaders._each import dispatch_each
from poolgpu.shaders._variant import Planner, Variant


def _build(problem: Problem, planner: Planner) -> None:
    reads = len(problem.sources + problem.sides) + len(problem.tables) * len(problem.lines)
    dispatch_each(problem, planner, f"{problem.reducer.kind}.wgsl", reads)


VARIANTS = tuple(Variant(kind, (kind,), _build) for kind in ("indices", "gather", "copy"))
