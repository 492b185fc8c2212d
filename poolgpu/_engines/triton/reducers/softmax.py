"""Logsumexp and soft pooling, and their derivatives."""

import math
from dataclasses import dataclass

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import Site
from poolgpu._engines.triton.reducers.floats import Scaling

_FARTHEST = -1e4
"""A gap whose exponential is 0. Unlike `-inf`, its product with 0 is 0 too."""


@dataclass(frozen=True)
class Exponentials(Scaling):
    """The state is the largest cell, and the *total* of `exp(gap)`, where `gap = x - largest`.

    For soft pooling a total is followed by its *moment*, in which each term is multiplied by `gap`.
    """

    is_soft: bool

    @property
    def float32_cost(self) -> int:
        return 4 + 8 * len(self.empty)

    @property
    def empty(self) -> tuple[float, ...]:
        return -math.inf, *self._sums(0)

    def _sums(self, term: Number) -> State:
        return (term, 0) if self.is_soft else (term,)

    def enter(self, source: Site) -> State:
        return source.read("x"), *self._sums(1)

    def _shifted(self, sums: State, gap: Number) -> tuple[State, Number]:
        """The sums as seen from a larger cell, but for a common factor, and that factor."""
        if self.is_soft:
            gap = tl.maximum(gap, _FARTHEST)
            sums = tuple([s + gap * sums[at - 1] if at % 2 else s for at, s in enumerate(sums)])
        return sums, tl.call("exp2", gap * math.log2(math.e))

    def combine(self, a: State, b: State) -> State:
        is_a, gap = a[0] >= b[0], tl.where(a[0] == b[0], 0, -abs(a[0] - b[0]))
        lower, factor = self._shifted(tl.either(is_a, b[1:], a[1:]), gap)
        pairs = zip(tl.either(is_a, a[1:], b[1:]), lower, strict=True)
        return tl.maximum(a[0], b[0]), *[high + low * factor for high, low in pairs]

    def finish(self, state: State, target: Site) -> State:
        largest, total = state[:2]
        if self.is_soft:
            return (tl.where(total == 0, 0, largest + state[2] / total),)
        return (largest + tl.call("log2", total) * math.log(2),)

    def _slopes(self, state: State) -> State:
        """The derivative by a cell is `exp(gap)` times the first, or `first * gap + second`."""
        share = tl.where(state[0] == state[0], 1 / state[1], math.nan)
        return (share, share * (1 - state[2] * share)) if self.is_soft else (share,)


@dataclass(frozen=True)
class SoftmaxTangent(Exponentials):
    """The sums come a second time, with each term times its cell's tangent `a`."""

    @property
    def empty(self) -> tuple[float, ...]:
        return *super().empty, *self._sums(0)

    def enter(self, source: Site) -> State:
        return *super().enter(source), *self._sums(source.read("a"))

    def finish(self, state: State, target: Site) -> State:
        tangent = sum(slope * s for slope, s in zip(self._slopes(state), state[::-1], strict=False))
        return (tl.where(state[0] == -math.inf, 0, tangent),)


@dataclass(frozen=True)
class SoftmaxSeeds(Exponentials):
    """Gives each window's state for `SoftmaxGradient`."""

    def finish(self, state: State, target: Site) -> State:
        grad = target.read("grad")
        seed = -state[0], *[slope * grad for slope in self._slopes(state)]
        return tl.either((state[0] != -math.inf) & (grad != 0), seed, self.empty)


@dataclass(frozen=True)
class SoftmaxGradient(Exponentials):
    """Adds the slopes of a cell's windows. Their largest cells are negated, so the least leads."""

    @property
    def float32_cost(self) -> int:
        return super().float32_cost + 8 * (len(self.empty) - 1)

    def finish(self, state: State, target: Site) -> State:
        gap = target.read("x") + state[0]
        sums, factor = self._shifted(state[1:], tl.where(gap < 0, gap, 0))
        return (sums[-1] * factor,)
