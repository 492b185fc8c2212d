"""What a reducer is, and how a traversal uses one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number, cast, constant
from poolgpu._engines.triton.frame import Site

_RUN = 64
"""So many terms are added in sequence, and then those sums, which keeps a long sum accurate."""


@dataclass(frozen=True)
class Reducer:
    """A subclass is a frozen dataclass, and an argument of each kernel that uses it.

    A *state* stands for some sources: cells, or in a transpose the windows that cover a cell.
    """

    dtype: torch.dtype
    """What it computes in."""

    cost: ClassVar[int] = 2
    """About the instructions that a source takes, which limits how many a kernel unrolls."""
    is_idempotent: ClassVar[bool] = False
    """Whether a source may come twice."""
    enters_empty: ClassVar[bool] = False
    """Whether the first field of what `enter` gives is `empty` already where a site is not real."""

    @property
    def empty(self) -> tuple[float, ...]:
        """The state of no source."""
        raise NotImplementedError

    @property
    def stored(self) -> tuple[torch.dtype, ...]:
        """The dtype in which each field of a state passes from one kernel to the next."""
        return (self.dtype,) * len(self.empty)

    def enter(self, source: Site) -> State:
        """The state of one source. It is dropped if that is masked or not real."""
        raise NotImplementedError

    def combine(self, a: State, b: State) -> State:
        """Joins two states, of which `a` has the earlier taps. It must be associative.

        It can use no `Given` field, since Triton's scans hand it nothing but the states.
        """
        raise NotImplementedError

    def finish(self, state: State, target: Site) -> State:
        """A target's results."""
        raise NotImplementedError

    # Only a reducer that picks a cell needs these four.

    def merge(self, a: State, b: State) -> State:
        """`combine` for states in any order. It is called only on what `unordered` gives."""
        return self.combine(a, b)

    def unordered(self) -> "Reducer":
        return self

    def moved(self, state: State, taps: Number) -> State:
        """The same state, with its taps numbered that much later."""
        return state

    @property
    def has_taps(self) -> bool:
        return False

    def identity(self) -> State:
        kinds = [self.dtype if each.is_floating_point else torch.int32 for each in self.stored]
        return tuple(map(constant, self.empty, kinds))

    def fetch(self, source: Site, is_masked: bool) -> State:
        """A source's state: from the tensors `state0`, `state1` and so on, or else by `enter`."""
        identity = self.identity()
        if "state0" in source.views:
            state = [source.read(f"state{at}", other=each) for at, each in enumerate(self.empty)]
            is_kept, ready = True, 0
        else:
            state, is_kept = (
                [*self.enter(source)],
                source.is_kept() if is_masked else source.is_real,
            )
            ready = int(self.enters_empty and is_kept is source.is_real)
        typed = [cast(field, like.dtype) for field, like in zip(state, identity, strict=True)]
        return *typed[:ready], *tl.either(is_kept, typed[ready:], identity[ready:])

    def emit(self, state: State, target: Site, is_masked: bool) -> None:
        """Writes a state to `next0`, `next1` and so on, or else its results to `result0`..."""
        if "next0" in target.views:
            for at, field in enumerate(state):
                target.write(f"next{at}", field)
            return
        for at, result in enumerate(self.finish(state, target)):
            if f"result{at}" in target.views:
                target.write(
                    f"result{at}", tl.where(target.is_kept(), result, 0) if is_masked else result
                )

    def total(self, count: Number, term: Callable[[Number], State]) -> State:
        """Combines `term(0)` to `term(count - 1)` in a loop."""

        def run(number: Number, before: State) -> State:
            stop = tl.minimum(number * _RUN + _RUN, count)
            own = tl.loop(
                stop, empty, lambda at, state: self.combine(state, term(at)), number * _RUN
            )
            return self.combine(before, own)

        empty = self.identity()
        return tl.loop((count + _RUN - 1) // _RUN, empty, run)


@dataclass(frozen=True)
class Counting(Reducer):
    """Another reducer, whose `finish` also learns how many cells the window held."""

    inner: Reducer

    @property
    def empty(self) -> tuple[float, ...]:
        return *self.inner.empty, 0

    @property
    def stored(self) -> tuple[torch.dtype, ...]:
        return *self.inner.stored, torch.int32

    @property
    def cost(self) -> int:  # type: ignore[override]
        return self.inner.cost + 2

    def enter(self, source: Site) -> State:
        return *self.inner.enter(source), 1

    def combine(self, a: State, b: State) -> State:
        return *self.inner.combine(a[:-1], b[:-1]), a[-1] + b[-1]

    def finish(self, state: State, target: Site) -> State:
        return self.inner.finish(state[:-1], target._replace(count=state[-1]))
