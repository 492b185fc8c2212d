"""Lp norms and generalized means that neither overflow nor underflow on the way.

A sum of powers is held as `factor * base ** p`, where `base` is the magnitude whose power is the
largest. The result does not depend on the base, so no gradient passes through it.
"""

import math

import torch
from torch import Tensor

from poolgpu._export.empties import has_min_count
from poolgpu._export.order import unless_empty
from poolgpu._export.sums import counts, narrowed, widened
from poolgpu._export.traversal import State, traversal
from poolgpu._export.windows import Windows, along, counted, kernel_cells, number, padded, presence
from poolgpu._ops.geometry.window import whole_axis
from poolgpu._platform.recorders import is_fixed


def _is_ordinary(u: Tensor) -> Tensor:
    return (u.abs() < math.inf) & (u != 0)


def _is_moderate(u: Tensor) -> Tensor:
    """Whether `u` is so far from the ends of float32 that it has all its digits."""
    return (u > 1e-37) & (u < 1e37)


def _base(rank: Tensor) -> Tensor:
    return torch.where(rank > -math.inf, rank.abs(), number(1, rank))


def _power(u: Tensor, exponent: Tensor) -> Tensor:
    """`u ** exponent`, with a gradient of 0 where `u` is 0."""
    is_zero, one = u == 0, number(1, u)
    at_zero = torch.where(exponent > 0, number(0, u), number(math.inf, u))
    return torch.where(is_zero, at_zero, torch.where(is_zero, one, u).pow(exponent))


def _added(state: State, dim: int) -> State:
    """The sum along `dim`. The highest *rank* marks the base to use: a cell's rank is its
    magnitude, negated if p is negative, or -inf if the cell is 0, infinite or NaN.
    """
    factors, ranks, p = state
    top = ranks.amax(dim, keepdim=True)
    base, top_base = _base(torch.where(ranks > -math.inf, ranks, top)), _base(top)
    ratio = base / top_base
    is_moderate = _is_moderate(ratio)
    direct = torch.where(is_moderate, ratio, number(1, ratio)).pow(p)
    scale = torch.where(is_moderate, direct, (p * (base.log() - top_base.log())).exp())
    scale = torch.where(factors.abs() < math.inf, scale, number(1, scale))  # It may be 0.
    return [(factors * scale).sum(dim), top.squeeze(dim)]


_sums = traversal(_added)


def _root(factor: Tensor, base: Tensor, p: Tensor) -> Tensor:
    one = number(1, factor)
    # An infinite p leaves the base alone, unless the factor is 0, an infinity or NaN.
    is_limit = (p.abs() == math.inf) & ~_is_ordinary(factor)
    part = _power(factor, torch.where(is_limit, torch.where(p > 0, one, -one), one / p))
    is_extreme = (factor > 0) & ~_is_moderate(part) & ~is_limit
    by_logs = (base.log() + torch.where(is_extreme, factor, one).log() / p).exp()
    return torch.where(is_extreme, by_logs, base * part)


def norm(
    x: Tensor,
    w: Windows,
    mask: Tensor | None,
    p: Tensor,
    absolute: bool,
    divisor: str,
    floor: float | None,
    min_count: int,
) -> Tensor:
    """A `Norm`, with "" for the divisor 1. `p` broadcasts to the planes."""
    u, rank = widened(x), len(w.axes)
    zero, one, lowest = number(0, u), number(1, u), number(-math.inf, u)
    p = p.to(u.dtype)
    u = padded(u, w, one, w.value)
    if floor is not None:
        least = number(floor, u)
        u = torch.where(u < least, least, u)
    u = u.abs() if absolute else u
    is_real = presence(u, w, mask, False) > 0
    u = torch.where(is_real, u, one)

    steps = w
    if w.kind == "global":  # One axis takes fewer ops than several.
        u, is_real = u.flatten(-rank), is_real.flatten(-rank)
        steps = Windows([whole_axis(u.size(-1))], "global", "", None, None)
    exponent = along(p, len(steps.axes) if x.dim() > rank else 0)
    # The caller replaces the windows of too few cells, and their NaN must reach no gradient.
    has_minimum = not is_fixed(min_count) or min_count > 1
    if has_minimum:
        has_power = (u.abs() < math.inf) & ((u >= 0) | (exponent == exponent.round()))
        u = torch.where(has_power, u, u.detach())
    is_scaled = is_real & _is_ordinary(u)
    base = torch.where(is_scaled, u.detach().abs(), one)
    factors = torch.where(is_real, _power(u / base, exponent), zero)
    ranks = torch.where(is_scaled, torch.where(exponent > 0, base, -base), lowest)
    factors, ranks = _sums([factors, ranks, exponent.unsqueeze(-1)], [zero, lowest], steps)
    for _ in range(rank - len(steps.axes)):
        factors, ranks, exponent = along(factors, 1), along(ranks, 1), along(exponent, 1)

    if divisor != "":
        footprint = w.footprint
        cells = counted(kernel_cells(w), u) if footprint is None else footprint.long().sum()
        count = cells = cells.to(u.dtype)
        if divisor == "real" and (w.kind != "global" or mask is not None):
            count = counts(u, w, mask, False)
        elif w.kind != "global":
            count = counts(u, w, None, True)
        factors = factors / (count / cells if divisor == "overhang" else count)
    if has_minimum:
        factors = torch.where(has_min_count(x, w, mask, min_count), factors, one)
    return narrowed(unless_empty(_root(factors, _base(ranks), exponent), zero, w, mask), x)
