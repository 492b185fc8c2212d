"""The quick way for a norm whose `p` is 1, 2 or 3, and for its gradient."""

import math
from dataclasses import dataclass

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number, cast
from poolgpu._engines.triton.divisors import Divisor
from poolgpu._engines.triton.frame import Site
from poolgpu._engines.triton.reducers import wide
from poolgpu._engines.triton.reducers.floats import FORMATS, Scaling, inverse
from poolgpu._engines.triton.reducers.norms import base_of, vanishes
from poolgpu._ops.norms import Power


@dataclass(frozen=True)
class _WholePowers(Scaling):
    p: int
    divisor: Divisor
    of_input: Power


@dataclass(frozen=True)
class WholeNorm(_WholePowers):
    """Gives its result twice, for an op that keeps a copy.

    As in Blue's algorithm, the state has plain sums of the powers at `p + 1` fixed scales, which
    between them span all floats. The result comes from the greatest sum that has not overflowed.
    """

    @property
    def float32_cost(self) -> int:
        return 4 * self.p + 1

    @property
    def empty(self) -> tuple[float, ...]:
        return (0,) * (self.p + 1)

    def _scales(self) -> list[int]:
        """At the first, no sum overflows. At the last, the least denormal has a normal power."""
        _, digits, bias = FORMATS[self.dtype]
        most = max(digits + bias - 1 - (bias - 1) // self.p, 32)
        return [round(most * (2 * at / self.p - 1)) for at in range(self.p + 1)]

    def _powers(self, base: Number) -> State:
        return tuple([math.prod([base * 2.0**scale] * self.p) for scale in self._scales()])

    def enter(self, source: Site) -> State:
        return self._powers(base_of(self.of_input, source.read("x")))

    def fetch(self, source: Site, is_masked: bool) -> State:
        """It takes fewer instructions to drop a cell than its powers."""
        if "state0" in source.views:
            return super().fetch(source, is_masked)
        base = base_of(self.of_input, source.read("x"))
        if "mask" in source.views or self.of_input.floor is not None:
            base = tl.where(source.is_kept(), base, 0)
        return self._powers(base)

    def combine(self, a: State, b: State) -> State:
        return tuple([x + y for x, y in zip(a, b, strict=True)])

    def finish(self, state: State, target: Site) -> State:
        per_cell = 1 / self.divisor.at(target)
        (mean, unit), *others = [
            (total * per_cell, cast(2.0**-scale, self.dtype))
            for total, scale in zip(state, self._scales(), strict=True)
        ]
        for other in others:
            mean, unit = tl.either(tl.is_finite(other[0]), other, (mean, unit))
        if self.p == 3:
            root = wide.root(*wide.logarithm(wide.widened(mean)), cast(3, self.dtype))
            return (tl.where(mean < 0, math.nan, root * unit),) * 2
        return ((mean if self.p == 1 else tl.call("sqrt", mean)) * unit,) * 2


@dataclass(frozen=True)
class WholeNormGradient(_WholePowers):
    """Adds `a * (x / y) ** (p - 1)` over a cell's windows, in units of their least norm `y`.

    The state is the sum without `x`, and the inverse of a power of two near that norm. No cell is
    far above its windows' norms, so a term that underflows in this unit does so in the result too.
    """

    float32_cost = 28
    enters_empty = True

    @property
    def empty(self) -> tuple[float, ...]:
        return 0, 0

    def _times_power(self, value: Number, base: Number) -> Number:
        return math.prod([base] * (self.p - 1), start=value)

    def enter(self, source: Site) -> State:
        y, (word, digits, bias) = source.read("y"), FORMATS[self.dtype]
        bits = tl.clamp(y.view(word) & 2 * bias + 1 << digits, 1 << digits, 2 * bias - 1 << digits)
        per_unit = inverse(bits.view(self.dtype))
        per_y = tl.call("rsqrt", (y * per_unit) * (y * per_unit))  # It is quicker than a division.
        term = self._times_power(source.read("a") * (1 / self.divisor.at(source)), per_y)
        return tl.either(y == 0, self.empty, (term, per_unit))

    def combine(self, a: State, b: State) -> State:
        per_unit = tl.maximum(a[1], b[1])
        sums = [self._times_power(total, own * inverse(per_unit)) for total, own in (a, b)]
        return sums[0] + sums[1], per_unit

    def finish(self, state: State, target: Site) -> State:
        x, (total, per_unit), power = target.read("x"), state, self.of_input
        slope = self._times_power(total, base_of(power, x) * per_unit)
        if power.sign == "odd":
            slope = tl.where(x < 0, -slope, slope)
        return (tl.where((total == 0) | vanishes(power, x, self.p), 0, slope),)
