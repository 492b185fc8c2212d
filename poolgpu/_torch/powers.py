"""Sums of powers that neither overflow nor underflow on the way."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._core.window import Window
from poolgpu._torch.sums import combine
from poolgpu._torch.sweep import Fold, State, sweep

Exponent = float | Tensor


class Scaled(NamedTuple):
    """The value `factor * base ** exponent`, where `base` is positive and finite.

    With no `base`, `factor` is the whole value.
    """

    factor: Tensor
    base: Tensor | None
    exponent: Exponent

    def times(self, factor: Tensor | None) -> "Scaled":
        return self if factor is None else self._replace(factor=self.factor * factor)

    def where(self, kept: Tensor | None) -> "Scaled":
        return self if kept is None else self._replace(factor=torch.where(kept, self.factor, 0))


def raised(u: Tensor, exponent: Exponent, scaled: bool) -> Scaled:
    """`u ** exponent`, with its magnitude held apart if `scaled`."""
    if not scaled:
        return Scaled(u**exponent, None, exponent)
    base = torch.where(_ordinary(u), u.abs(), 1)
    return Scaled((u / base) ** exponent, base, exponent)


def add_up_scaled(terms: Scaled, window: Window, transposed: bool = False) -> Scaled:
    """Each window's sum, or the transpose, scaled by the base of its largest power."""
    factor, base, exponent = terms
    if base is None:
        return terms._replace(factor=combine(factor, window, transposed=transposed))
    per_tap = exponent[..., None] if isinstance(exponent, Tensor) else exponent

    # A rank is a base, negated if smaller bases give larger powers. A term that scaling
    # would not change (0, an infinity, NaN) has the rank -inf.
    def add(factor: Tensor, rank: Tensor) -> State:
        top = rank.amax(-1, keepdim=True)
        shrunk = factor * _ratio_power(rank.abs(), top.abs(), per_tap)
        return torch.where(rank == -math.inf, factor, shrunk).sum(-1), top.squeeze(-1)

    rank = torch.where(_ordinary(factor), base * (1 - 2 * (exponent < 0)), -math.inf)
    factor, rank = sweep((factor, rank), Fold(add, (0, -math.inf)), window, transposed)
    return Scaled(factor, torch.where(rank == -math.inf, 1, rank.abs()), exponent)


def root(power: Scaled) -> Tensor:
    """The value to the power `1 / exponent`."""
    factor, base, exponent = power
    part = factor ** (1 / exponent)
    if base is None:
        return part
    by_logs = (base.log() + factor.log() / exponent).exp()
    return torch.where((factor > 0) & ~_normal(part), by_logs, base * part)


def product(a: Scaled, b: Scaled) -> Tensor:
    """The product of two values whose exponents nearly cancel."""
    factor = a.factor * b.factor
    if a.base is None or b.base is None:
        return factor
    scale = _ratio_power(a.base, b.base, a.exponent) * b.base ** (a.exponent + b.exponent)
    by_logs = (a.exponent * a.base.log() + b.exponent * b.base.log()).exp()
    scale = torch.where(_normal(scale), scale, by_logs)
    return torch.where(_ordinary(factor), factor * scale, factor)


def _ratio_power(a: Tensor, b: Tensor, exponent: Exponent) -> Tensor:
    """`(a / b) ** exponent`. Logarithms are less precise, so they serve only for extreme ratios."""
    ratio = a / b
    return torch.where(_normal(ratio), ratio**exponent, (exponent * (a.log() - b.log())).exp())


def _ordinary(x: Tensor) -> Tensor:
    return x.isfinite() & (x != 0)


def _normal(x: Tensor) -> Tensor:
    return x.isfinite() & (x >= torch.finfo(x.dtype).tiny)
