"""Sums, counts, and the sum of the windows that a cell has won."""

import math
from dataclasses import dataclass

import torch

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number, Value, cast, is_number
from poolgpu._engines.triton.divisors import Divisor
from poolgpu._engines.triton.frame import Site
from poolgpu._engines.triton.reducers.base import Reducer


@dataclass(frozen=True)
class _Adding(Reducer):
    enters_empty = True

    @property
    def empty(self) -> tuple[float, ...]:
        return (0,)

    def combine(self, a: State, b: State) -> State:
        return (a[0] + b[0],)

    def finish(self, state: State, target: Site) -> State:
        return state


@dataclass(frozen=True)
class WindowSum(_Adding):
    divisor: Divisor
    scale: Number
    """A power of two for each cell and for the divisor, so that an average cannot overflow."""

    def enter(self, source: Site) -> State:
        return (source.read("x") * self.scale,)

    def finish(self, state: State, target: Site) -> State:
        divisor = self.divisor.at(target) * self.scale
        if is_number(divisor, 1):
            return state
        # A half type has too few digits to show that a product is less exact.
        is_half = target.views["result0"].pointer.dtype.itemsize == 2
        return (state[0] * (1 / divisor) if is_half else tl.quotient(state[0], divisor),)


@dataclass(frozen=True)
class CellSum(_Adding):
    """The transpose of `WindowSum`."""

    divisor: Divisor

    def enter(self, source: Site) -> State:
        return (source.read("x") * math.prod([1 / each for each in self.divisor.factors(source)]),)


@dataclass(frozen=True)
class Count(_Adding):
    least: Number = None
    """If given, the result says whether there are so many cells."""

    enters_empty = False

    def enter(self, source: Site) -> State:
        return (1,)

    def finish(self, state: State, target: Site) -> State:
        return state if self.least is None else (state[0] >= self.least,)


def read_winner(window: Site, name: str = "winners") -> Value:
    """As int32, and -1 for none. `_ops/order.py` has the format."""
    stored = window.read(name)
    if stored.dtype == torch.int32:
        return stored
    none = (1 << 8 * stored.dtype.itemsize) - 1
    winner = stored.to(torch.int32) & none
    return tl.where(winner == none, -1, winner)


@dataclass(frozen=True)
class WonSum(_Adding):
    """Adds the windows whose winner is the tap that leads to the cell."""

    cost = 5

    def enter(self, source: Site) -> State:
        winner = source.read("winners")
        return (
            tl.where(winner == cast(source.tap, torch.int32).to(winner.dtype), source.read("x"), 0),
        )
