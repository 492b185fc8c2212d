"""Sums of powers that neither overflow nor underflow on the way."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import FEW_CELLS, keep
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.folds import SUMS, Fold, State, written
from poolgpu._engines.tensor.traversal.patches import Patch
from poolgpu._engines.tensor.traversal.sweep import Sweep

Exponent = float | Tensor

_MOST_PRODUCTS = 32
"""Whole powers up to this are products."""


def power(u: Tensor, exponent: Exponent, by_logs: bool = False) -> Tensor:
    """`u ** exponent`, with the same bits at any number of threads. It may be `u` itself.

    `by_logs` allows a quicker way, which loses a few digits. With it, an exponent that is a tensor
    needs a `u` that is not negative.
    """
    is_slow = strategy_of(u).has_scalar_ops
    if not isinstance(exponent, Tensor):
        if exponent == 1:
            return u
        if exponent in (0, 2, 3, -1, -2, 0.5):  # torch multiplies, divides or takes the root.
            return torch.pow(u, exponent, out=scratch.out(u))
        if is_slow and exponent % 1 == 0 and abs(exponent) <= _MOST_PRODUCTS:
            square = power(power(u, abs(exponent) // 2), 2)
            product = square.mul_(u) if exponent % 2 else square
            return product if exponent > 0 else product.reciprocal_()
        by_logs = by_logs and exponent % 1 != 0
    if not is_slow:
        return u**exponent
    if by_logs and u.numel() > FEW_CELLS:
        huge = torch.finfo(u.dtype).max  # With finite logarithms, 0 and infinity to the 0 give 1.
        return torch.log(u, out=scratch.out(u)).clamp_(-huge, huge).mul_(exponent).exp_()
    # torch's vector and scalar `pow` round differently, and which cells get which depends on the
    # threads. A strided result has the scalar one throughout.
    return torch.pow(u, exponent, out=u.new_empty(*u.shape, 2)[..., 0])


class Scaled(NamedTuple):
    """The value `factor * base ** exponent`, where `base` is positive and finite.

    With no `base`, `factor` is the whole value.
    """

    factor: Tensor
    base: Tensor | None
    exponent: Exponent

    def times(self, factor: Tensor) -> "Scaled":
        return self._replace(factor=torch.mul(self.factor, factor, out=scratch.out(self.factor)))


def raised(u: Tensor, exponent: Exponent, scaled: bool, by_logs: bool) -> Scaled:
    """`u ** exponent`, with its magnitude held apart if `scaled`."""
    if not scaled:
        return Scaled(power(u, exponent, by_logs), None, exponent)
    base = torch.where(_ordinary(u), u.abs(), 1)
    return Scaled((u / base) ** exponent, base, exponent)


Terms = Callable[[Patch], tuple[Scaled, Tensor | None]]
"""Gives the terms of a patch's real entries, and which of them count, unless all do."""


def summed(sweep: Sweep, chunk: Chunk, terms: Terms, exponent: Exponent, scaled: bool) -> Scaled:
    """The sums of a chunk's terms. If those are `scaled`, so is each sum, by its largest power.

    A state is then a factor and a *rank*: the base, negated if smaller bases give larger powers. A
    term that scaling would not change (0, an infinity, NaN) has the rank -inf.
    """

    def load(patch: Patch) -> State:
        (factor, base, own), counts = terms(patch)
        factor = keep(factor, counts)
        if base is None:
            return (patch.padded(factor, 0, factor.dtype),)
        rank = torch.where(_ordinary(factor), base * (1 - 2 * (own < 0)), -math.inf)
        return patch.padded(factor, 0, rank.dtype), patch.padded(rank, -math.inf, rank.dtype)

    def shrunk(state: State, top: Tensor) -> Tensor:
        factor, rank = state
        ratio = _ratio_power(rank.abs(), top.abs(), exponent)
        return torch.where(_ordinary(factor), factor * ratio, factor)

    def pair(a: State, b: State, out: State | None) -> State:
        top = torch.maximum(a[1], b[1])
        return written((shrunk(a, top) + shrunk(b, top), top), out)

    def collapse(state: State, dim: int) -> State:
        top = state[1].amax(dim, keepdim=True)
        return shrunk(state, top).sum(dim), top.squeeze(dim)

    state = sweep.reduce(chunk, load, Fold(pair, collapse, (0, -math.inf)) if scaled else SUMS[1])
    base = torch.where(state[1] == -math.inf, 1, state[1].abs()) if scaled else None
    return Scaled(state[0], base, exponent)


def root(value: Scaled, by_logs: bool) -> Tensor:
    """The value to the power `1 / exponent`."""
    factor, base, exponent = value
    part = power(factor, 1 / exponent, by_logs)
    if base is None:
        return part
    from_logs = (base.log() + factor.log() / exponent).exp()
    return torch.where((factor > 0) & ~_normal(part), from_logs, base * part)


def product(a: Scaled, b: Scaled) -> Tensor:
    """The product of two values whose exponents nearly cancel."""
    factor = torch.mul(a.factor, b.factor, out=scratch.out(a.factor))
    if a.base is None or b.base is None:
        return factor
    scale = _ratio_power(a.base, b.base, a.exponent) * power(b.base, a.exponent + b.exponent)
    by_logs = (a.exponent * a.base.log() + b.exponent * b.base.log()).exp()
    scale = torch.where(_normal(scale), scale, by_logs)
    return torch.where(_ordinary(factor), factor * scale, factor)


def _ratio_power(a: Tensor, b: Tensor, exponent: Exponent) -> Tensor:
    """`(a / b) ** exponent`. Logarithms are less precise, so they serve only for extreme ratios."""
    ratio = a / b
    by_logs = (exponent * (a.log() - b.log())).exp()
    return torch.where(_normal(ratio), power(ratio, exponent), by_logs)


def _ordinary(x: Tensor) -> Tensor:
    return x.isfinite() & (x != 0)


def _normal(x: Tensor) -> Tensor:
    return x.isfinite() & (x >= torch.finfo(x.dtype).tiny)
