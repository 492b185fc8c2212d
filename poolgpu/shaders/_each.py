"""Dispatches a template that is built on `parts/each.wgsl`."""

import math
from typing import Any

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import Launch, Planner, least_group


def row_threads(problem: Problem, group: int) -> int:
    """The threads that cover the targets, each with `group` neighbours in a row."""
    *rows, width = problem.target_shape
    return math.prod(rows) * ceil_div(width, group)


def dispatch_each(
    problem: Problem, planner: Planner, template: str, reads: int, **options: Any
) -> None:
    """`reads` are the most cells that one result is made from."""
    group = least_group(problem)
    threads, work = row_threads(problem, group), group * (reads + 1)
    planner.dispatch(problem, Launch(template, threads, work, group, load_bits=32, **options))
