"""Weighted sums and averages from plain sums, with no overflow or underflow on the way.

An average is `sum(weight * x) / sum(weight)`. Where the second sum is very large or small, a window
takes both again from weights times a power of two. Where the first then still is, it takes that
from cells times a power of two. Each window chooses by its own sums, so no other cell reaches it.

Autograd derives it. An attempt that a window does not take gets a gradient of 0, so its factors
must stay finite: 0 times an infinity would be NaN. TorchScript compiles this file too.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._platform.recorders import is_for_program

Scaling = tuple[float, Tensor, Tensor]
"""A power of two, the weights times that, and the windows that take them.

The first of a list has the plain weights, which all other windows take. Its mask is not read."""


def _number(value: float, like: Tensor) -> Tensor:
    """`value` beside `like`, in a form that keeps its digits in ONNX and suits a `DTensor`."""
    if is_for_program() and like.dtype == torch.float64:
        return torch.tensor([value], dtype=like.dtype, device=like.device)
    return like.new_full([1], value)


def _step(x: Tensor) -> float:
    """The power of two to scale by. Two such steps bring any sum of products into range."""
    return 2.0**640 if x.dtype == torch.float64 else 2.0**80


def _is_below(x: Tensor, bound: float) -> Tensor:
    return x.abs() < _number(bound, x)


def _may_hold(condition: Tensor, care: str) -> bool:
    return care == "always" or (care == "as needed" and bool(condition.any()))


def _may_leave(x: Tensor, low: float, high: float, care: str) -> bool:
    """False only if all of `x` is at least `low` and less than `high`. It takes one quick pass."""
    if care != "as needed" or x.numel() == 0:
        return care == "always"
    least, most = torch.aminmax(x.detach())
    return not (low <= float(least) and float(most) < high)


def _may_be_infinite(x: Tensor, care: str) -> bool:
    return care == "always" or (care == "as needed" and not math.isfinite(float(x.detach().sum())))


def _may_be_tiny(x: Tensor, care: str) -> bool:
    """Whether a cell other than 0 may be a step below 1, or less."""
    return care == "always" or not torch.equal(x.detach().hardshrink(1 / _step(x)), x)


def _within_range(y: Tensor) -> Tensor:
    """`y`, less a rounding error that would make it infinite once it is a step larger."""
    top = _number(math.inf, y).nan_to_num() / _number(_step(y), y)
    excess = (y - torch.maximum(torch.minimum(y, top), -top)).detach()
    return y - torch.where(excess.abs() < top * 2.0**-18, excess, _number(0.0, y))


def weighing(total: Callable[[Tensor, float, Any], Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    """Makes weighted averages from `total(terms, padding, at)`, which sums each window of `at`.

    TorchScript cannot pass a function as an argument, but it compiles a closure.
    """
    divisors_of, sums_of = _divisors(total), _sums(total)

    def weighted(
        x: Tensor,
        weight: Tensor,
        padding: float,
        divisor: int,
        is_full: Tensor | None,
        at: Any,
        care: str,
    ) -> tuple[Tensor, Tensor]:
        """The averages, and `is_full` less the windows whose weights add up to 0.

        A `divisor` of 0 stands for the weights' sum. `care` says when to scale: "never", "always",
        or "as needed", which the host finds out.
        """
        one, up, step = _number(1.0, x), _number(_step(x), x), _step(x)
        scalings: list[Scaling] = [(1.0, weight, weight)]
        divisors = _number(float(divisor), x)
        if divisor == 0:
            divisors, scalings = divisors_of(weight, at, care)
        if is_full is not None or care == "never" or _may_leave(divisors, 1 / step, math.inf, care):
            is_full = divisors != 0 if is_full is None else is_full & (divisors != 0)
            divisors = torch.where(is_full, divisors, one)
        sums = sums_of(x, scalings, padding, at, care)
        y = sums / divisors

        if _may_be_infinite(y, care):
            again = sums_of(x / up, scalings, padding / step, at, care)
            fits = _is_below(_within_range(again / divisors) * up, math.inf)
            is_taken = ~_is_below(y, math.inf) & fits
            y = torch.where(is_taken, again, sums) / divisors
            y = torch.where(is_taken, _within_range(y) * up, y)
        if divisor == 0 and _may_leave(divisors, 1.0, math.inf, care):
            is_wanted = _is_below(sums, 1 / step) & _is_below(divisors, 1.0)
            if _may_hold(is_wanted, care):
                again = sums_of(x * up, scalings, padding * step, at, care)
                lost = (again / divisors / up - y).detach()
                lost = torch.where(is_wanted & _is_below(lost, math.inf), lost, _number(0.0, x))
                # Underflow took a constant from the sum, so only the divisor has a part in this.
                y = y + lost * (divisors.detach() / divisors)
        return y, one != 0 if is_full is None else is_full

    return weighted


def _divisors(total: Callable[[Tensor, float, Any], Tensor]) -> Callable[..., Any]:
    def divisors_of(weight: Tensor, at: Any, care: str) -> tuple[Tensor, list[Scaling]]:
        """Each window's sum of weights, in the scaling that it takes."""
        sums, step = total(weight, 1.0, at), _step(weight)
        scalings: list[Scaling] = [(1.0, weight, weight)]
        attempts: list[tuple[float, Tensor]] = []
        if _may_leave(sums, -step, step, care):
            attempts.append((1 / step, ~_is_below(sums, step)))
        if _may_leave(sums, 1 / step, math.inf, care) and _may_be_tiny(weight, care):
            attempts.append((step, _is_below(sums, 1 / step)))
        for scale, is_wanted in attempts:
            if _may_hold(is_wanted, care):
                scaled = weight * _number(scale, weight)
                again = total(scaled, scale, at)
                is_taken = is_wanted & _is_below(again, math.inf)
                sums = torch.where(is_taken, again, sums)
                finite = torch.where(_is_below(scaled, math.inf), scaled, _number(0.0, weight))
                scalings.append((scale, finite, is_taken))
        return sums, scalings

    return divisors_of


def _sums(total: Callable[[Tensor, float, Any], Tensor]) -> Callable[..., Tensor]:
    def sums_of(x: Tensor, scalings: list[Scaling], padding: float, at: Any, care: str) -> Tensor:
        """Each window's sum of `x` times its weights, in the scaling that it takes."""
        is_finite: Tensor | None = None
        if care == "never" or _may_be_infinite(x, care):
            is_finite = _is_below(x, math.inf)
            x = torch.where(is_finite | (scalings[0][1] != 0), x, _number(0.0, x))
        sums = x
        for scale, weight, is_taken in scalings:
            if is_finite is not None:  # Such a cell may be in no window, and 0 times NaN is NaN.
                weight = torch.where(is_finite, weight, weight.detach())
            again = total(x * weight, padding * scale, at)
            sums = again if scale == 1 else torch.where(is_taken, again, sums)
        return sums

    return sums_of
