"""Lp norms and generalized means of any power, and the sums that are their derivatives."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number, Value, cast
from poolgpu._engines.triton.divisors import Divisor
from poolgpu._engines.triton.frame import Site
from poolgpu._engines.triton.reducers import wide
from poolgpu._engines.triton.reducers.floats import FORMATS, Scaling
from poolgpu._engines.triton.reducers.wide import NO_TERMS, Wide, widened
from poolgpu._ops.norms import MAX_POWER, Power

MOST_PRODUCTS = 3
"""Whole powers up to this are compiled in, as products."""
_LN2 = math.log(2)


class Exponent(NamedTuple):
    number: Number
    """An int that is compiled in, a `Given` number, or None for the tensor `exponent`."""
    limits: tuple[float, float] = (0, math.inf)
    """A tensor's power is NaN unless its size lies within these."""

    def at(self, site: Site, like: Value) -> Number:
        if self.number is not None:
            return self.number
        p, (least, most) = site.read("exponent").to(like.dtype), self.limits
        is_taken = (abs(p) >= least) & (abs(p) <= most)
        return tl.where(is_taken, tl.clamp(p, -MAX_POWER, MAX_POWER), math.nan)


def base_of(power: Power, u: Value) -> Value:
    """What is raised: never negative, unless the sign is `plain` and there is no floor."""
    if power.floor is not None:
        return tl.maximum(u, power.floor)
    return u if power.sign == "plain" else abs(u)


def _raised(power: Power, u: Value, q: Number) -> Wide:
    base = base_of(power, u)
    if isinstance(q, int) and abs(q) <= MOST_PRODUCTS:
        return wide.whole_power(widened(base), q)
    q = cast(q, u.dtype)
    fraction, scale = wide.power(widened(base), q)
    if power.sign == "plain" and power.floor is None:
        half = q * 0.5 - tl.call("floor", q * 0.5)
        sign = tl.where(half == 0, 1, tl.where(half == 0.5, cast(-1, u.dtype), math.nan))
        fraction = tl.where(base < 0, fraction * sign, fraction)
    return Wide(fraction, scale)


def vanishes(power: Power, u: Value, p: Number) -> Number:
    """Where the map that `power` describes is 0, even against an infinity or a NaN."""
    is_gated = power.gated or power.logs > 0 or power.sign == "odd"
    is_zero = (base_of(power, u) == 0) & (is_gated or power.slope * p + power.shift != 0)
    return is_zero | (u < power.floor) if power.gated and power.floor is not None else is_zero


def _applied(power: Power, u: Value, p: Number) -> Wide:
    """That map elsewhere."""
    fraction, scale = _raised(power, u, power.slope * p + power.shift)
    fraction = cast(fraction, u.dtype)
    if power.sign == "odd":
        fraction = tl.where(u < 0, -fraction, fraction)
    for _ in range(power.logs):
        fraction = fraction * (sum(wide.logarithm(widened(base_of(power, u)))) * _LN2)
    return Wide(fraction, scale)


@dataclass(frozen=True)
class _Powers(Scaling):
    """The state is a `Wide` sum. A `Power` here has a `Given` floor, if it has one."""

    p: Exponent
    divisor: Divisor
    of_input: Power

    @property
    def empty(self) -> tuple[float, ...]:
        return 0, NO_TERMS

    def combine(self, a: State, b: State) -> State:
        return Wide(*a).plus(Wide(*b))


@dataclass(frozen=True)
class AnyNorm(_Powers):
    """Gives its result twice, for an op that keeps a copy."""

    may_be_near_0: bool
    """Whether it is a mean whose `p` may be so near 0 that every power lies near 1.

    It then sums each power less 1, whose digits are those that matter, by a series.
    """

    @property
    def float32_cost(self) -> int:
        return 60 + 20 * self.may_be_near_0

    def _p(self, site: Site, like: Value) -> tuple[Value, Number]:
        """`p`, and whether it is near 0."""
        p = self.p.at(site, like)
        if not self.may_be_near_0:
            return p, False
        return tl.where(abs(p) < 1 / MAX_POWER, 1 / MAX_POWER, p), abs(p) < near_0(self.dtype)

    def enter(self, source: Site) -> State:
        x = source.read("x")
        p, is_near_0 = self._p(source, x)
        term = _raised(self.of_input, x, p)
        if not self.may_be_near_0:
            return term
        t, series = p * _LN2 * sum(wide.logarithm(widened(base_of(self.of_input, x)))), 0
        for n in range(11 if self.dtype.itemsize == 4 else 19, 0, -1):
            series = (series + 1 / math.factorial(n)) * t
        return tl.either(is_near_0, (tl.where(t == -math.inf, -1, series), 0), term)

    def finish(self, state: State, target: Site) -> State:
        p, is_near_0 = self._p(target, state[0])
        mean = state[0] / self.divisor.at(target)
        whole, rest = wide.logarithm(widened(tl.where(is_near_0, mean + 1, mean)))
        whole = whole + state[1]
        if self.may_be_near_0:
            # Only cells of 0, infinity or NaN take the mean out of this series' range.
            t, series = mean / (2 + mean), 0
            for n in range(27 if self.dtype.itemsize == 4 else 61, 0, -2):
                series = series * (t * t) + 2 / _LN2 / n
            is_in_range = is_near_0 & (mean > -0.7) & (mean < math.inf)
            whole, rest = tl.either(is_in_range, (0, series * t), (whole, rest))
        y = wide.root(whole, rest, p)
        if self.of_input.floor is None:  # A negative sum has a root only if `p` is 1 or -1.
            y = tl.where(mean < 0, tl.where(abs(p) == 1, -y, math.nan), y)
        return (tl.where(state[1] == NO_TERMS, 0, y),) * 2


def near_0(dtype: torch.dtype) -> float:
    """Below this size of `p`, the powers of all floats lie within a factor of about 3 of 1."""
    return 1 / (FORMATS[dtype].bias * _LN2)


@dataclass(frozen=True)
class WeightedSum(_Powers):
    """`Weighted`, which has the formula. A term of 0 is no term."""

    of_output: Power
    transposed: bool

    @property
    def float32_cost(self) -> int:
        return 40 if isinstance(self.p.number, int) else 80

    def _factor(self, site: Site, is_window: bool) -> tuple[Wide, Number]:
        u = site.read("y" if is_window else "x")
        power = self.of_output if is_window else self.of_input
        p, share = self.p.at(site, u), 1 / self.divisor.at(site) if is_window else 1
        return _applied(power, u, p).times(Wide(share, 0)), vanishes(power, u, p)

    def _weight(self, source: Site) -> Wide:
        return widened(source.read("a")) if "a" in source.views else Wide(1, 0)

    def enter(self, source: Site) -> State:
        term, is_zero = self._factor(source, self.transposed)
        term = term.times(self._weight(source))
        return tl.either(is_zero | (term.fraction == 0), self.empty, term)

    def finish(self, state: State, target: Site) -> State:
        factor, is_zero = self._factor(target, not self.transposed)
        return (tl.where(is_zero | (state[0] == 0), 0, factor.times(Wide(*state)).narrowed()),)


@dataclass(frozen=True)
class LogSum(WeightedSum):
    """`WeightedLogs`"""

    def _weight(self, source: Site) -> Wide:
        window = source._replace(cells=(0,) * len(source.cells), is_real=True)
        cells = base_of(self.of_input, source.read("x")), window.read("y")
        of_x, of_y = (wide.logarithm(widened(each)) for each in cells)
        log = ((of_x[0] - of_y[0]) + (of_x[1] - of_y[1])) * _LN2
        return Wide(tl.where(tl.is_finite(log), log, 0), 0)
