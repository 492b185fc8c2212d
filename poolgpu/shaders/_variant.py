"""What a shader variant is, and what it gives the planner."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from poolgpu._ops.reducer import Reducer
from poolgpu.shaders._limits import Limits
from poolgpu.shaders._problem import Array, Operand, Problem
from poolgpu.shaders._threads import least_group, row_threads
from poolgpu.shaders._tuning import Tuning


class Launch(NamedTuple):
    """How a variant runs one of its templates."""

    problem: Problem
    """Its operands are bound, and its axes become uniforms."""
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


Recipe = Iterator[Launch | Problem]
"""A variant's work, in order. The planner picks a variant for each problem in it, a *stage*."""


@dataclass
class Context:
    """What variants know of the adapter, and the buffers of the plan that they build."""

    limits: Limits
    tuning: Tuning
    arrays: dict[str, Array]
    """The layout of each buffer."""
    constants: dict[str, Callable[[], np.ndarray]] = field(default_factory=dict)

    def scratch(
        self, name: str, array: Array, make: Callable[[], np.ndarray] | None = None
    ) -> Operand:
        """A new array of workspace. With `make`, it has one row, which the host fills."""
        buffer = f"scratch{len(self.arrays)}"
        self.arrays[buffer] = array
        if make:
            self.constants[buffer] = make
        return Operand(name, array.format, buffer)


class Variant(NamedTuple):
    """One way to compute some problems. `cannot` and `loses` give a reason to refuse, or None."""

    name: str
    build: Callable[[Problem, Context], Recipe]
    cannot: Callable[[Problem], str | None] = lambda problem: None
    """Why it would be wrong, or too large to compile."""
    loses: Callable[[Problem, Tuning], str | None] = lambda problem, tuning: None
    """Why a later variant is faster."""
    serves: Callable[[Reducer], bool] = lambda reducer: reducer.is_associative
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


def sorts(reducer: Reducer) -> bool:
    return reducer.sorts


def named(name: str) -> Callable[[Reducer], bool]:
    """For a variant that serves one reducer."""
    return lambda reducer: reducer.name == name


def launch_each(problem: Problem, template: str, reads: int) -> Launch:
    """For a template built on `parts/each.wgsl`, which makes a result from up to `reads` cells."""
    group = least_group(problem)
    threads, work = row_threads(problem, group), group * (reads + 1)
    return Launch(problem, template, threads, work, group, load_bits=32)


def needs_one_axis(problem: Problem) -> str | None:
    return None if problem.pooled in ([], [0]) else "more than one axis is pooled"
