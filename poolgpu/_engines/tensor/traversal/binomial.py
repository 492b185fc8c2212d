"""The passes of a blur, whose taps have `binomial_weights`."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.traversal.folds import Fold, State, Taps
from poolgpu._engines.tensor.traversal.passes import Out, Pass, Sliding, Stuffed
from poolgpu._ops import padding
from poolgpu._ops.geometry.window import Window, binomial_weights, overlap


class _Term(NamedTuple):
    """One tap of some neighbouring `windows`, and the entries where it lands. None stands for 0."""

    number: int
    windows: range
    entries: Taps | Tensor | None


@dataclass(frozen=True, eq=False)
class Binomial(Pass):
    """Adds up the taps in turn."""

    pads_itself: bool
    """Whether a tap in the padding reads the cell that it repeats, which spares a padded copy."""

    def reads(self, outs: range, terms: range) -> range:
        return _placed(self, outs, terms)[0]

    def extent(self, outs: int, terms: int) -> int:
        axis = self.window.axes[self.dim]
        reach = (outs - 1) * axis.stride + terms
        return max(outs, min(reach, axis.size)) if self.pads_itself else reach

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        (x,), dim = state, self.dim
        weights = binomial_weights(self.width, 8 * x.element_size())
        total = out[0] if out else self._new(x, len(outs))
        for number, windows, entries in _placed(self, outs, terms)[1]:
            sums = total.narrow(dim, windows.start, len(windows))
            if entries is None:
                sums.zero_()
                continue
            cells = (
                entries.tap(x, dim, 0)
                if isinstance(entries, Taps)
                else x.index_select(dim, entries)
            )
            if number == terms.start:
                torch.mul(cells, weights[number], out=sums)
            else:
                _add_weighted(sums, cells, weights[number])
        return (total,)


@lru_cache(maxsize=256)
def _placed(of: Binomial, outs: range, terms: range) -> tuple[range, list[_Term]]:
    """What some windows read, and their terms in that."""
    axis, mode = of.window.axes[of.dim], of.window.padding_mode
    taps = Taps(len(outs), axis.kernel, axis.stride, 1, outs.start * axis.stride - axis.begin)
    reads = range(taps.first + terms.start, taps.reach().stop - axis.kernel + terms.stop)

    def sources(places: range) -> Tensor:
        at = torch.arange(places.start, places.stop, places.step, device="cpu")
        return padding.source(at, axis.size, mode).clamp(0, axis.size - 1)

    if mode is None:
        reads = overlap(reads, range(axis.size)) or range(1)
    elif of.pads_itself:
        inside = overlap(reads, range(axis.size))
        ends = [inside[0], inside[-1]] if inside else []
        for edge in (
            overlap(reads, range(reads.start, 0)),
            overlap(reads, range(axis.size, reads.stop)),
        ):
            ends += map(int, sources(edge).aminmax()) if edge else []
        reads = range(min(ends), max(ends) + 1)

    found = []
    for number in terms:
        places = range(
            taps.first + number, taps.first + number + taps.out * axis.stride, axis.stride
        )
        met = taps.met(axis.size, number) if of.pads_itself else range(taps.out)
        if met:
            first = places[met.start] - reads.start
            found.append(_Term(number, met, Taps(len(met), 1, axis.stride, first=first)))
        outside = [range(met.start), range(met.stop, taps.out)] if met else [range(taps.out)]
        for windows in filter(None, outside):
            if mode is not None:
                cells = sources(places[windows.start : windows.stop]) - reads.start
                one = Taps(1, 1, first=int(cells[0]))
                found.append(_Term(number, windows, cells if len(windows) > 1 else one))
            elif number == terms.start:
                found.append(_Term(number, windows, None))
    return reads, found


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
        taps, weights = (
            Taps(len(reads), axis.kernel, axis.stride, 1, first),
            binomial_weights(axis.kernel, 8 * y.element_size()),
        )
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


def binomial_pass(window: Window, dim: int, transposed: bool, is_eager: bool) -> Pass:
    """As `pass_for`. Circular padding lies too far from its cells for a tile to hold both."""
    axis, mode = window.axes[dim], window.padding_mode
    if not transposed:
        return Binomial(window, dim, axis.kernel, mode is None or (is_eager and mode != "circular"))
    mirrored = Sliding(window, dim, axis.kernel, 1, 1, axis.kernel - 1 - axis.begin)
    return BinomialTranspose(window, dim, axis.kernel, mirrored)
