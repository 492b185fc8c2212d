"""An op's work as the planner and the shaders see it: plain, hashable data."""

from poolgpu.shaders._problem.axis import PassAxis, plain_axis
from poolgpu.shaders._problem.formats import FORMATS, Array, Format
from poolgpu.shaders._problem.problem import Arithmetic, Operand, Problem

__all__ = [
    "FORMATS",
    "Arithmetic",
    "Array",
    "Format",
    "Operand",
    "PassAxis",
    "Problem",
    "plain_axis",
]
