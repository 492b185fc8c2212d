"""The passes of a blur, whose taps have `binomial_weights`."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import HOST
from poolgpu._engines.tensor.traversal.folds import Fold, State, Taps
from poolgpu._engines.tensor.traversal.passes import Out, Pass, Sliding, Stuffed
from poolgpu._engines.tensor.traversal.runs import numbers
from poolgpu._ops import padding
from poolgpu._ops.geometry.window import Window, binomial_weights, overlap

_Term = tuple[int, range, Taps | Tensor | None]
"""A tap's number, some neighbouring windows, and the entries where it lands. None stands for 0."""


@dataclass(frozen=True, eq=False)
class Binomial(Pass):
    """Adds up the taps in turn."""

    pads_itself: bool
    """Whether a tap in the padding reads the cell that it repeats, which spares a padded copy."""

    def reads(self, outs: range, terms: range) -> range:
        axis = self.window.axes[self.dim]
        first, last = (outs[i] * axis.stride + terms[i] - axis.begin for i in (0, -1))
        if not self.pads_itself:
            return range(first, last + 1)
        # The mirror images of the two ends bound the cells that the padding repeats.
        mirrored = range(min(first, 2 * axis.size - 2 - last), max(last, -first) + 1)
        return overlap(mirrored, range(axis.size))

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        (x,), dim = state, self.dim
        weights = binomial_weights(self.width, 8 * x.element_size())
        total = out[0] if out else self._new(x, len(outs))
        for number, windows, at in _terms(self, outs, terms):
            sums = total.narrow(dim, windows.start, len(windows))
            if at is None:
                sums.zero_()
                continue
            cells = at.tap(x, dim, number) if isinstance(at, Taps) else x.index_select(dim, at)
            if number == terms.start:
                torch.mul(cells, weights[number], out=sums)
            else:
                _add_weighted(sums, cells, weights[number])
        return (total,)


@lru_cache(maxsize=256)
def _terms(of: Binomial, outs: range, terms: range) -> list[_Term]:
    axis, mode, reads = of.window.axes[of.dim], of.window.padding_mode, of.reads(outs, terms)
    first = outs.start * axis.stride - axis.begin
    taps = Taps(len(outs), axis.kernel, axis.stride, first=first - reads.start)
    found: list[_Term] = []
    for number in terms:
        if met := taps.met(len(reads), number):
            found.append((number, met, taps.only(met)))
        for windows in filter(None, (range(met.start), range(met.stop, len(outs)))):
            if mode is not None:
                places = numbers(windows, HOST) * axis.stride + (first + number)
                cells = padding.source(places, axis.size, mode) - reads.start
                one = Taps(1, 1, first=int(cells[0]) - number)
                found.append((number, windows, cells if len(windows) > 1 else one))
            elif number == terms.start:
                found.append((number, windows, None))
    return found


@dataclass(frozen=True, eq=False)
class BinomialTranspose(Stuffed):
    """Adds each tap's share to its cells, and so needs no stuffing and no padding."""

    def reads(self, outs: range, terms: range) -> range:
        windows = range(self.window.axes[self.dim].out)
        return overlap(super().reads(outs, terms), windows) or windows[:1]

    def extent(self, outs: int, terms: int) -> int:
        return max(outs, min(super().extent(outs, terms), self.window.axes[self.dim].out))

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        (y,), axis, reads = state, self.window.axes[self.dim], self.reads(outs, terms)
        first = reads.start * axis.stride - axis.begin - outs.start
        taps = Taps(len(reads), axis.kernel, axis.stride, 1, first)
        weights = binomial_weights(axis.kernel, 8 * y.element_size())
        cells = (out[0] if out else self._new(y, len(outs))).zero_()
        for number in (axis.kernel - 1 - term for term in terms):
            if met := taps.met(len(outs), number):
                shares = y.narrow(self.dim, met.start, len(met))
                _add_weighted(taps.only(met).tap(cells, self.dim, number), shares, weights[number])
        return (cells,)


def _add_weighted(total: Tensor, terms: Tensor, weight: float) -> None:
    """torch fuses `alpha` in only some cells, which shows unless it is a power of 2."""
    if math.frexp(weight)[0] == 0.5:
        total.add_(terms, alpha=weight)
    else:
        total.add_(torch.mul(terms, weight, out=scratch.out(terms)))


def binomial_pass(window: Window, dim: int, transposed: bool, avoids_padding: bool) -> Pass:
    """As `pass_for`. Circular padding lies too far from its cells for a tile to hold both."""
    axis, mode = window.axes[dim], window.padding_mode
    if not transposed:
        pads_itself = mode is None or (avoids_padding and mode != "circular")
        return Binomial(window, dim, axis.kernel, pads_itself)
    mirrored = Sliding(window, dim, axis.kernel, 1, 1, axis.kernel - 1 - axis.begin)
    return BinomialTranspose(window, dim, axis.kernel, mirrored)
