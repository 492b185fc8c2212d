"""How much one thread may take on, and how many threads that makes."""

import math

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import Operand, Problem

MAX_TURNS = 16_384
"""The most *turns*, or loop iterations, of one thread. llvmpipe silently ends loops at 65,535."""

MAX_CHAIN = 256
"""The most terms that a sum may add one after another, which keeps its error near 1e-6."""

CHUNK = 16
"""The neighbours in memory that a thread adds in one turn, as a tree."""


def least_group(problem: Problem) -> int:
    """The fewest neighbouring results that fill 32 bits of every target."""
    return max(1, *(32 // target.format.bits for target in problem.targets))


def row_threads(problem: Problem, group: int) -> int:
    """The threads that cover the targets, each with `group` neighbours in a row."""
    *rows, width = problem.target_shape
    return math.prod(rows) * ceil_div(width, group)


def word_group(operands: tuple[Operand, ...]) -> int:
    """The fewest neighbouring elements that fill a whole word of every operand."""
    return max((operand.format.per_word for operand in operands), default=1)


def columns_across(problem: Problem, wanted: int) -> int:
    """The columns that a thread takes of each row: a power of two, and few for few channels."""
    if problem.channels > 1:
        wanted = min(wanted, 1 << (problem.axes[-1].size - 1).bit_length())
    return max(wanted, least_group(problem))
