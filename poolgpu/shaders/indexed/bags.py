"""Reduces listed rows: the bins of boxes, segments, and the transposes of both."""

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._threads import word_group
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant


def is_over_bags(problem: Problem) -> bool:
    """Whether tables list the problem's windows. This variant alone reads those."""
    return any(table.name == "rows" for table in problem.tables)


def _build(problem: Problem, context: Context) -> Recipe:
    bags, columns = problem.axes
    # A CPU's thread takes more columns, to repay its loads of each entry, if its states are small.
    is_light = context.limits.software and problem.arithmetic.carry.bits == 32
    wanted = min(context.tuning.across * (1 + is_light), 1 << (columns.size - 1).bit_length())
    group = max(wanted, word_group(problem.sources + problem.targets))
    threads = bags.out * ceil_div(columns.size, group)
    work = (group * len(problem.sources) + 2) * (bags.kernel + 1)
    yield Launch(problem, "indexed/bags.wgsl", threads, work, group)


VARIANT = Variant("bags", _build, serves=lambda reducer: True)
