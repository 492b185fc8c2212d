"""The arguments that belong to one reducer, and `min_count`."""

import math
from typing import Any

from torch import Tensor

from poolgpu._checks import limits, values
from poolgpu._checks.operands import shape_of
from poolgpu._checks.values import as_finite, as_int, as_real, refuse


def as_min_count(min_count: Any) -> int:
    least = as_int("min_count", min_count)
    if least < 1:
        refuse("min_count", min_count, "must be at least 1")
    return least


def as_divisor(divisor_override: Any) -> int:
    divisor = as_int("divisor_override", divisor_override)
    if divisor == 0 or abs(divisor) > 9223372036854775807:
        refuse("divisor_override", divisor_override, "must be an int64 other than 0")
    return divisor


def as_quantile(q: Any, interpolation: Any, x: Tensor) -> float:
    """`q`, for an `interpolation` that the input `x` can have."""
    share = as_finite("q", q)
    if share < 0 or share > 1:
        refuse("q", q, "must be one number from 0 to 1")
    name = values.as_choice("interpolation", interpolation, values.INTERPOLATIONS)
    if name in ["linear", "midpoint"] and not x.is_floating_point():
        rule = "needs a float input. Use 'lower', 'higher' or 'nearest'"
        refuse("interpolation", interpolation, rule, is_type=True)
    return share


def as_power(name: str, p: Any) -> float:
    if isinstance(p, bool):
        refuse(name, p, "expected a real number", is_type=True)
    power = as_real(name, p)
    if power == 0 or power != power:
        refuse(name, p, "must be a number other than 0")
    if abs(power) != math.inf and abs(power) > 3.4028234663852886e38:
        refuse(name, p, "must be infinite or fit a float32")
    return float(power)


def as_finite_power(name: str, p: Any) -> float:
    return as_finite(name, as_power(name, p))


def as_eps(eps: Any) -> float:
    floor = as_real("eps", eps)
    if not (floor >= 0 and floor < math.inf):
        refuse("eps", eps, "must be finite and at least 0")
    return float(floor)


def exponent_shape(p: Tensor, x: Tensor, kept: list[int]) -> list[int]:
    """The shape in which GeM's `p` broadcasts over the planes of `x`, the caller's axes `kept`.

    The channels are the caller's axis 1, or else the last axis that is kept.
    """
    shape = list(shape_of("p", p))
    count = limits.product(shape)
    if count == 1:
        return shape[:0]
    axis = kept.index(1) if 1 in kept else len(kept) - 1
    channels = shape_of("input", x)[axis] if len(kept) > 0 else 1
    if count != channels or channels not in shape:
        refuse("p", p, f"must hold one value, or one for each of {channels} channels")
    return [channels] + [1] * (len(kept) - 1 - axis)
