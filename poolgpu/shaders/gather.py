"""Reads cells by index, for unpooling and for the derivatives of a choice."""

from poolgpu._problem import Problem
from poolgpu.shaders._each import dispatch_each
from poolgpu.shaders._variant import Planner, Variant


def _build(problem: Problem, planner: Planner) -> None:
    dispatch_each(problem, planner, "gather.wgsl")


VARIANT = Variant("gather", ("gather",), _build)
