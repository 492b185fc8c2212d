"""Reduces listed rows: the bins of boxes, segments, and the transposes of both."""

from dataclasses import replace

from poolgpu._core.order import MAX, MIN, Put
from poolgpu._core.sums import SUM
from poolgpu._core.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import Launch, Planner, Variant, word_group

OVER_BAGS = {
    each: replace(
        each, name=f"bag {each.name}", shader=each.shader or each.name, is_associative=False
    )
    for each in (SUM, MAX, MIN, Put.reducer)
}
"""Each reducer, with its own shader, under a name that no variant for windows serves."""


def _build(problem: Problem, planner: Planner) -> None:
    bags, columns = problem.axes
    # A CPU's thread takes more columns, to repay its loads of each entry, if its states are small.
    is_light = planner.limits.software and problem.arithmetic.carry.bits == 32
    wanted = min(planner.tuning.across * (1 + is_light), 1 << (columns.size - 1).bit_length())
    group = max(wanted, word_group(problem.sources + problem.targets))
    threads = bags.out * ceil_div(columns.size, group)
    work = (group * len(problem.sources) + 2) * (bags.kernel + 1)
    planner.dispatch(problem, Launch("bags.wgsl", threads, work, group))


VARIANT = Variant("bags", lambda reducer: reducer in OVER_BAGS.values(), _build)
