"""Cuts a problem into stages that hand each other partial results."""

import math
from collections.abc import Collection

from poolgpu._ops.sums import SUM
from poolgpu.shaders._problem import FORMATS, Arithmetic, Operand, Problem, plain_axis
from poolgpu.shaders._variant import Context


def first_stage(problem: Problem, context: Context, name: str = "carry") -> tuple[Problem, Operand]:
    """`problem` writing partial results to workspace, and that workspace under a later `name`."""
    target = Operand("partial", problem.arithmetic.carry, "")
    stage = problem._replace(targets=(target,), sides=())
    target = context.scratch("partial", stage.arrays[""])
    return stage._replace(targets=(target,)), target._replace(name=name)


def split_axes(
    problem: Problem, context: Context, early: Collection[int]
) -> tuple[Problem, Problem]:
    """A stage that pools the axes at `early`, and one that pools the others."""
    numbered = list(enumerate(problem.axes))
    before = (axis if at in early else plain_axis(axis.reads) for at, axis in numbered)
    after = (plain_axis(axis.writes) if at in early else axis for at, axis in numbered)
    stage, carry = first_stage(problem._replace(axes=tuple(before)), context)
    padding_cells = problem.padding_cells * math.prod(problem.axes[at].kernel for at in early)
    return stage, problem._replace(axes=tuple(after), sources=(carry,), padding_cells=padding_cells)


def without_operands(problem: Problem) -> Problem:
    """For a pass that touches only workspace. Its shader then serves every rank and padding."""
    return problem._replace(
        axes=problem.axes[:1], sources=(), targets=(), numbers=(), padding_mode=None
    )


def widened(problem: Problem, context: Context) -> tuple[Problem, list[Problem]]:
    """`problem` with a float32 target in place of a half one, and any stage that then rounds it.

    This is for threads that store single elements, since two of them cannot share a 32-bit word.
    """
    (target,) = problem.targets
    if target.format.bits >= 32:
        return problem, []
    array = problem.arrays[target.buffer]
    wide = context.scratch(target.name, array._replace(format=FORMATS["float32"]))
    rounding = Problem(
        Arithmetic(SUM, wide.format),
        array.rows,
        (plain_axis(array.width),),
        sources=(wide._replace(name="x"),),
        targets=(target,),
        numbers=(("divisor", 1.0), ("padding", 0.0)),
    )
    return problem._replace(targets=(wide,)), [rounding]
