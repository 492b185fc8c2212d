"""What a shader variant is, and what it may ask of the planner."""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np

from poolgpu._ops.geometry.window import ceil_div
from poolgpu._ops.reducer import Reducer
from poolgpu.shaders._limits import Limits
from poolgpu.shaders._problem import Array, Operand, Problem
from poolgpu.shaders._tuning import Tuning

MAX_TURNS = 16_384
"""The most *turns*, or loop iterations, of one thread. llvmpipe silently ends loops at 65,535."""

MAX_CHAIN = 256
"""The most terms that a sum may add one after another, which keeps its error near 1e-6."""

CHUNK = 16
"""The neighbours in memory that a thread adds in one turn, as a tree."""

MAX_STREAM = CHUNK * MAX_CHAIN
"""The most neighbours in memory that a sum may add in one loop."""


class Launch(NamedTuple):
    """How a variant runs one of its templates."""

    template: str
    threads: int
    """How many run. Workgroups must be independent, since they may go in separate dispatches."""
    thread_work: int
    """The most cells that one thread reads, writes or compares. Submissions are cut by it."""
    group: int = 1
    """How many neighbouring results a thread stores at a time."""
    load_bits: int = 64
    """How many bits of a source it loads at a time. 32 suits single elements."""
    streams: bool = False
    """Whether each thread reads memory in order, and ends where the next thread starts."""
    apart: int = 0
    """How many columns of a source lie between neighbouring threads, if each reads them all."""
    is_general: bool = False
    """Whether uniforms tell the kind of each axis and the width of winners."""
    stores_singly: bool = False
    """Whether threads may share a word of a narrow target. `group` must then be 1."""
    extras: tuple[Operand, ...] = ()
    """Arrays to bind beside the problem's."""
    clears: tuple[Operand, ...] = ()
    """Arrays to zero first."""
    uniforms: Mapping[str, int] = MappingProxyType({})
    """Further fields of `u`."""
    baked: Mapping[str, object] = MappingProxyType({})
    """Further variables of the template. Each new value costs a compile."""


class Planner(Protocol):
    """Collects the passes of one plan."""

    limits: Limits
    tuning: Tuning
    arrays: dict[str, Array]
    """The layout of each buffer."""

    def scratch(self, name: str, array: Array) -> Operand:
        """A new array of workspace."""

    def constant(self, name: str, array: Array, make: Callable[[], np.ndarray]) -> Operand:
        """A new array of one row, which holds the bytes that `make` gives when the plan runs."""

    def solve(self, problem: Problem) -> None:
        """Add the passes of whichever variant suits `problem`."""

    def dispatch(self, problem: Problem, launch: Launch) -> None:
        """Add a pass, with the problem's operands bound."""


def _never(*_: object) -> str | None:
    return None


class Variant(NamedTuple):
    """One way to compute some problems. `cannot` and `loses` give a reason to refuse, or None."""

    name: str
    serves: Callable[[Reducer], bool]
    build: Callable[[Problem, Planner], None]
    cannot: Callable[[Problem], str | None] = _never
    """Why it would be wrong, or too large to compile."""
    loses: Callable[[Problem, Tuning], str | None] = _never
    """Why a later variant is faster."""
    is_baked: bool = False
    """Whether it is compiled for particular windows, which tiny problems do not repay."""
    is_general: bool = False
    """Whether one of its shaders serves all windows, so that it goes first for tiny problems."""
    is_for_gpus: bool = False
    takes_footprints: bool = False
    takes_weights: bool = False

    def objection(self, problem: Problem) -> str | None:
        """Why it cannot compute the problem: `cannot`, after the two `takes_` flags."""
        if problem.footprint is not None and not self.takes_footprints:
            return "the window has a footprint"
        if any(axis.is_binomial for axis in problem.axes) and not self.takes_weights:
            return "the taps have weights"
        return self.cannot(problem)


def associative(reducer: Reducer) -> bool:
    return reducer.is_associative


def sorts(reducer: Reducer) -> bool:
    return reducer.sorts


def named(name: str) -> Callable[[Reducer], bool]:
    """For a variant that serves one reducer."""
    return lambda reducer: reducer.name == name


def least_group(problem: Problem) -> int:
    """The fewest neighbouring results that fill 32 bits of every target."""
    return max(1, *(32 // target.format.bits for target in problem.targets))


def row_threads(problem: Problem, group: int) -> int:
    """The threads that cover the targets, each with `group` neighbours in a row."""
    *rows, width = problem.target_shape
    return math.prod(rows) * ceil_div(width, group)


def launch_each(problem: Problem, template: str, reads: int) -> Launch:
    """For a template built on `parts/each.wgsl`, which makes a result from up to `reads` cells."""
    group = least_group(problem)
    return Launch(template, row_threads(problem, group), group * (reads + 1), group, load_bits=32)


def word_group(operands: tuple[Operand, ...]) -> int:
    """The fewest neighbouring elements that fill a whole word of every operand."""
    return max((operand.format.per_word for operand in operands), default=1)


def columns_across(problem: Problem, wanted: int) -> int:
    """The columns that a thread takes of each row: a power of two, and few for few channels."""
    if problem.channels > 1:
        wanted = min(wanted, 1 << (problem.axes[-1].size - 1).bit_length())
    return max(wanted, least_group(problem))


def reads_in_order(problem: Problem) -> bool:
    """Whether a window's sources are neighbours in memory, and need no padding or divisor."""
    axis = problem.axes[0]
    is_plain = not problem.is_padded and not (axis.divisor_axis and axis.divides_source)
    return len(problem.axes) == axis.step == 1 and is_plain


def needs_one_axis(problem: Problem) -> str | None:
    return None if problem.pooled in ([], [0]) else "more than one axis is pooled"
