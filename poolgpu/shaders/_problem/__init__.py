"""An op's work as the planner and the shaders see it: plain, hashable data."""

from poolgpu.shaders._problem.formats import FORMATS, Array, Format
from poolgpu.shaders._problem.line import Line, plain_line
from poolgpu.shaders._problem.problem import Arithmetic, Operand, Problem

__all__ = ["FORMATS", "Arithmetic", "Array", "Format", "Line", "Operand", "Problem", "plain_line"]
