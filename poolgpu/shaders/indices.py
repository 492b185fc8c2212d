"""Reports winners as indices."""

from poolgpu._problem import Problem
from poolgpu.shaders._each import dispatch_each
from poolgpu.shaders._variant import Planner, Variant


def _build(problem: Problem, planner: Planner) -> None:
    dispatch_each(problem, planner, "indices.wgsl")


VARIANT = Variant("indices", ("indices",), _build)
