"""Wide floats, `fraction * 2 ** scale`, whose powers and sums neither overflow nor underflow."""

import math
from typing import NamedTuple

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.values import Number, Value
from poolgpu._engines.triton.reducers.floats import FORMATS, two_to

BEYOND = 1e37
"""The scale of an infinite power, and negated that of 0."""
NO_TERMS = -2 * BEYOND
"""The scale of an empty sum."""


class Wide(NamedTuple):
    fraction: Number
    scale: Number
    """A whole number, held as a float."""

    def times(self, other: "Wide") -> "Wide":
        return Wide(self.fraction * other.fraction, self.scale + other.scale)

    def plus(self, other: "Wide") -> "Wide":
        gap, bias = abs(self.scale - other.scale), FORMATS[self.scale.dtype].bias
        factor = two_to(-tl.minimum(gap, bias))
        sums = self.fraction + other.fraction * factor, other.fraction + self.fraction * factor
        return Wide(tl.where(self.scale >= other.scale, *sums), tl.maximum(self.scale, other.scale))

    def narrowed(self) -> Value:
        """It takes two factors to span the range of a float."""
        most = FORMATS[self.scale.dtype].bias - 1
        second = tl.clamp(self.scale, -most, most)
        return self.fraction * two_to(tl.clamp(self.scale - second, -most, most)) * two_to(second)


def widened(x: Value) -> Wide:
    """The fraction is from 1 to 4 in size, unless `x` is 0, a denormal or not finite."""
    word, digits, bias = FORMATS[x.dtype]
    field = tl.clamp(x.view(word) >> digits & 2 * bias + 1, 1, 2 * bias - 1)
    return Wide(x * ((2 * bias - field) << digits).view(x.dtype), (field - bias).to(x.dtype))


def logarithm(x: Wide) -> tuple[Value, Value]:
    """`log2(abs(x))` as a whole number and the rest, whose sum would lose digits."""
    return x.scale, tl.call("log2", abs(x.fraction))


def _halves(x: Value) -> tuple[Value, Value]:
    """The leading half of its digits, whose product with a float's scale is exact, and the rest."""
    word, digits, _ = FORMATS[x.dtype]
    leading = (x.view(word) & -(2 << digits // 2)).view(x.dtype)
    return leading, x - leading


def _exponential(rough: Value, scale: Value, rest: Value) -> Wide:
    """`2 ** (scale + rest)`. Where that exponent is not finite, only its `rough` value shows it."""
    fraction = tl.call("exp2", tl.where(tl.is_finite(rough), tl.clamp(rest, -2, 2), rough))
    return Wide(fraction, tl.clamp(scale, -BEYOND, BEYOND))


def power(x: Wide, q: Value) -> Wide:
    """`abs(x) ** q`"""
    (whole, rest), (leading, trailing) = logarithm(x), _halves(q)
    rest = tl.where(q == 0, 0, rest)
    rough = q * (whole + rest)
    scale = tl.call("floor", rough)
    return _exponential(rough, scale, (leading * whole - scale) + trailing * whole + q * rest)


def whole_power(x: Wide, q: int) -> Wide:
    """`x ** q`, by products."""
    if q == 0:
        return Wide(1, 0)
    product = math.prod([x.fraction] * abs(q))
    return Wide(product if q > 0 else 1 / product, x.scale * q)


def root(whole: Number, rest: Value, p: Value) -> Value:
    """The `p`-th root of the number with that `logarithm`."""
    (leading, trailing), per_p = _halves(p), 1 / p
    rough = (whole + rest) * per_p
    scale = tl.call("floor", rough)
    left = (whole - scale * leading) - scale * trailing + rest
    return _exponential(rough, scale, left * per_p).narrowed()
