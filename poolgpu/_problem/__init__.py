"""A primitive's work as the planner and the shaders see it: plain, hashable data."""

from poolgpu._problem.formats import FORMATS, Array, Format
from poolgpu._problem.line import Line, plain_line
from poolgpu._problem.problem import Operand, Problem, Reducer

__all__ = ["FORMATS", "Array", "Format", "Line", "Operand", "Problem", "Reducer", "plain_line"]
