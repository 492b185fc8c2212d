"""Picks a variant for a problem, and for each stage that the variant cuts it into."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from poolgpu._errors import DeviceError
from poolgpu.shaders import VARIANTS
from poolgpu.shaders._limits import Limits
from poolgpu.shaders._passes import Pass, describe
from poolgpu.shaders._problem import Array, Problem
from poolgpu.shaders._render import render
from poolgpu.shaders._tuning import table_for
from poolgpu.shaders._variant import Context, Launch, Variant
from poolgpu.shaders.indexed import bags

WORKSPACE_BINDINGS = 4
"""A plan's buffers together hold at most this many full bindings."""

LEAN_BYTES = 32 << 20
"""A plan is *lean* if its buffers hold at most this much more than three times its input."""

_TINY_WORK = 1 << 14
"""Up to this many loads, the general shaders cost less than the round trip, and need no compile."""
_TOO_LITTLE = "there is too little work to repay a compile"


class Choice(NamedTuple):
    """Which variant took a problem, and why those before it did not."""

    depth: int
    problem: Problem
    refusals: tuple[tuple[str, str], ...]
    taken: str
    reason: str


class Plan(NamedTuple):
    passes: tuple[Pass, ...]
    arrays: dict[str, Array]
    """Every buffer: the problem's operands, and workspace."""
    choices: tuple[Choice, ...]
    fits: bool
    """Whether it stays within the limits. If not, `chunking` must cut the problem into pieces."""
    constants: dict[str, Callable[[], np.ndarray]]
    """The buffers that the host fills, each with what makes its contents."""
    is_lean: bool
    """If not, `chunking` cuts the problem into pieces to save memory. See `LEAN_BYTES`."""


Refused = frozenset[tuple[str, str]]
"""The source of each shader that the driver would not compile, with its message."""


class _Planner:
    def __init__(
        self, problem: Problem, limits: Limits, forced: tuple[str, ...], refused: Refused
    ) -> None:
        self.context = Context(limits, table_for(limits), problem.arrays)
        self.passes: list[Pass] = []
        self.choices: list[Choice] = []
        self._forced = forced
        self._refused = dict(refused)
        self._is_tiny = not forced and math.prod(problem.target_shape) * problem.terms <= _TINY_WORK

    def solve(self, problem: Problem, depth: int = 0) -> None:
        problem, candidates = problem.folded(), self._candidates(problem)
        refusals: dict[str, str] = {}
        failures: list[DeviceError] = []
        # If the driver compiles none of the fast variants, a second round allows the slow ones.
        for objection in (self._objection, Variant.objection):
            for variant in candidates:
                if reason := objection(variant, problem):
                    refusals.setdefault(variant.name, reason)
                    continue
                others = tuple(pair for pair in refusals.items() if pair[0] != variant.name)
                choice = Choice(depth, problem, others, variant.name, self._reason(variant))
                try:
                    return self._build(variant, choice)
                except DeviceError as error:
                    failures.append(error)
                    refusals[variant.name] = "the driver does not compile it"
        raise failures[0] if failures else AssertionError(f"no variant takes {problem}: {refusals}")

    def _build(self, variant: Variant, choice: Choice) -> None:
        """Add the variant's passes, or else raise and leave the plan as it was."""
        context, passes, choices = self.context, len(self.passes), len(self.choices)
        buffers = dict(context.arrays), dict(context.constants)
        self.choices.append(choice)
        try:
            for work in variant.build(choice.problem, context):
                if isinstance(work, Launch):
                    self._add(variant.name, work)
                else:
                    self.solve(work, choice.depth + 1)
        except DeviceError:
            del self.passes[passes:], self.choices[choices:]
            context.arrays, context.constants = buffers
            raise

    def _add(self, variant: str, launch: Launch) -> None:
        self.passes += describe(variant, launch, self.context)
        if self._refused and (source := render(self.passes[-1].shader)) in self._refused:
            raise DeviceError(
                f"the driver compiles no variant for this call; of {variant} it says: "
                f"{self._refused[source]}"
            )

    def _candidates(self, problem: Problem) -> list[Variant]:
        if bags.is_over_bags(problem):
            return [bags.VARIANT]
        first = self._forced or tuple(v.name for v in VARIANTS if v.is_general and self._is_tiny)
        able = [variant for variant in VARIANTS if variant.serves(problem.reducer)]
        return sorted(able, key=lambda v: first.index(v.name) if v.name in first else len(first))

    def _reason(self, variant: Variant) -> str:
        if self._is_tiny:
            return f"it is general, and {_TOO_LITTLE}"
        if variant.is_general and not self._forced:
            return "it needs no compile for a new size"
        return "it is the fastest that can"

    def _objection(self, variant: Variant, problem: Problem) -> str | None:
        reason = variant.objection(problem)
        if reason or variant.name in self._forced:
            return reason
        if self._is_tiny and variant.is_baked:
            return _TOO_LITTLE
        if variant.is_for_gpus and self.context.limits.software:
            return "it gains nothing on a software adapter"
        return variant.loses(problem, self.context.tuning)


@functools.lru_cache(maxsize=512)
def plan(
    problem: Problem, limits: Limits, forced: tuple[str, ...] = (), refused: Refused = frozenset()
) -> Plan:
    """The passes for `problem`. Tests name `forced` variants, which go first wherever they can."""
    if max(array.nbytes for array in problem.arrays.values()) > limits.binding_bytes:
        return Plan((), problem.arrays, (), fits=False, constants={}, is_lean=True)
    planner = _Planner(problem, limits, forced, refused)
    planner.solve(problem)
    context, passes, choices = planner.context, tuple(planner.passes), tuple(planner.choices)
    sizes = [array.nbytes for array in context.arrays.values()]
    fits = (
        max(sizes) <= limits.binding_bytes
        and sum(sizes) <= WORKSPACE_BINDINGS * limits.binding_bytes
        and all(each.work <= limits.work and each.groups[1] <= limits.workgroups for each in passes)
    )
    is_lean = _is_lean(problem, sum(sizes))
    return Plan(passes, context.arrays, choices, fits, context.constants, is_lean)


def _is_lean(problem: Problem, nbytes: int) -> bool:
    """Only sorts, tables of runs and wide states can take many times the memory of their input."""
    if not (problem.reducer.sorts or problem.footprint or problem.reducer.state_values > 2):
        return True
    cells = problem.outer * math.prod(axis.size for axis in problem.axes)
    return nbytes <= LEAN_BYTES + 3 * cells * problem.arithmetic.values.bits // 8
