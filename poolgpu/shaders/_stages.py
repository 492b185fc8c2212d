"""Cuts a problem into stages that hand each other partial results."""

import contextlib
from collections.abc import Collection, Iterator

from poolgpu._ops.sums import SUM
from poolgpu.shaders._problem import FORMATS, Arithmetic, Operand, Problem, plain_axis
from poolgpu.shaders._variant import Planner


def first_stage(problem: Problem, planner: Planner) -> tuple[Problem, Operand]:
    """`problem` writing partial results to workspace, and that workspace as a later source."""
    target = Operand("partial", problem.arithmetic.carry, "")
    stage = problem._replace(targets=(target,), sides=())
    target = planner.scratch("partial", stage.arrays[""])
    return stage._replace(targets=(target,)), target._replace(name="carry")


def split_axes(
    problem: Problem, planner: Planner, early: Collection[int]
) -> tuple[Problem, Problem]:
    """A stage that pools the axes at `early`, and one that pools the others."""
    numbered = list(enumerate(problem.axes))
    before = (axis if at in early else plain_axis(axis.reads) for at, axis in numbered)
    after = (plain_axis(axis.writes) if at in early else axis for at, axis in numbered)
    stage, carry = first_stage(problem._replace(axes=tuple(before)), planner)
    padding_cells = problem.padding_cells
    for at in early:
        padding_cells *= problem.axes[at].kernel
    return stage, problem._replace(axes=tuple(after), sources=(carry,), padding_cells=padding_cells)


def without_operands(problem: Problem) -> Problem:
    """For a pass that touches only workspace. Its shader then serves every rank and padding."""
    return problem._replace(
        axes=problem.axes[:1], sources=(), targets=(), numbers=(), padding_mode=None
    )


@contextlib.contextmanager
def widened(problem: Problem, planner: Planner) -> Iterator[Problem]:
    """`problem` with a float32 target in place of a half one, which is rounded into it afterwards.

    This is for threads that store single elements, since two of them cannot share a 32-bit word.
    """
    (target,) = problem.targets
    if target.format.bits >= 32:
        yield problem
        return
    array = problem.arrays[target.buffer]
    wide = planner.scratch(target.name, array._replace(format=FORMATS["float32"]))
    yield problem._replace(targets=(wide,))
    planner.solve(
        Problem(
            Arithmetic(SUM, wide.format),
            array.rows,
            (plain_axis(array.width),),
            sources=(wide._replace(name="x"),),
            targets=(target,),
            numbers=(("divisor", 1.0), ("padding", 0.0)),
        )
    )
