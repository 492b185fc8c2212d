"""The reducers that only boxes and segments have."""

from dataclasses import dataclass

import torch

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import cast, constant
from poolgpu._engines.triton.frame import Site
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._engines.triton.reducers.extremes import Extreme
from poolgpu._ops.tensors import working_dtype

_SHRINK = 2.0**-30
"""A segment has fewer than 2**30 cells."""
_LOW_HALF = 2**32 - 1


@dataclass(frozen=True)
class Total(Reducer):
    """A sum of floats, or of integers in int64."""

    enters_empty = True

    @property
    def empty(self) -> tuple[float, ...]:
        return (0,)

    def identity(self) -> State:
        return tuple(map(constant, self.empty, self.stored))

    def enter(self, source: Site) -> State:
        return (source.read("x"),)

    def combine(self, a: State, b: State) -> State:
        return tuple([one + other for one, other in zip(a, b, strict=True)])

    def finish(self, state: State, target: Site) -> State:
        return state


@dataclass(frozen=True)
class Share(Total):
    """The transpose of a mean."""

    def enter(self, source: Site) -> State:
        return (source.read("x") * tl.quotient(1, cast(tl.maximum(source.count, 1), self.dtype)),)


@dataclass(frozen=True)
class Mean(Total):
    """Keeps a second sum, scaled down, for where the first overflows."""

    @property
    def empty(self) -> tuple[float, ...]:
        return 0, 0

    def enter(self, source: Site) -> State:
        return source.read("x"), source.read("x") * _SHRINK

    def finish(self, state: State, target: Site) -> State:
        count = cast(target.count, self.dtype)
        return (
            tl.quotient(
                *tl.either(tl.is_finite(state[0]), (state[0], count), (state[1], count * _SHRINK))
            ),
        )


@dataclass(frozen=True)
class IntegerMean(Mean):
    """Adds up the high and the low halves, and divides them as one long number."""

    def enter(self, source: Site) -> State:
        return source.read("x") >> 32, source.read("x") & _LOW_HALF

    def finish(self, state: State, target: Site) -> State:
        count = cast(tl.maximum(target.count, 1), torch.int64)
        sign = tl.where(state[0] + (state[1] >> 32) < 0, -1, 1)
        low = state[1] * sign
        high = state[0] * sign + (low >> 32)
        rest = (high % count << 32) + (low & _LOW_HALF)
        return (((high // count << 32) + rest // count) * sign,)


@dataclass(frozen=True)
class _IntegerExtreme(Extreme):
    enters_empty = False

    @property
    def empty(self) -> tuple[float, ...]:
        limits = torch.iinfo(self.dtype)
        return limits.max if self.prefers_least else limits.min, -1

    def identity(self) -> State:
        return tuple(map(constant, self.empty, self.stored))

    def enter(self, source: Site) -> State:
        return source.read("x"), 0


def extreme_for(dtype: torch.dtype, prefers_least: bool) -> Extreme:
    """Its taps are the cells' numbers."""
    if dtype.is_floating_point:
        return Extreme(working_dtype(dtype), dtype, torch.int32, prefers_least, False, True)
    wide = dtype if dtype == torch.uint64 else torch.int64
    return _IntegerExtreme(wide, wide, torch.int32, prefers_least, False, True)


def sum_for(dtype: torch.dtype, is_mean: bool, transposed: bool) -> Total:
    if not dtype.is_floating_point:
        return (IntegerMean if is_mean else Total)(torch.int64)
    return (Total if not is_mean else Share if transposed else Mean)(working_dtype(dtype))
