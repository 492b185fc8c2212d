"""A *pass* reduces one axis: it takes cells to windows or, transposed, windows to cells.

Each of its results is made of up to `width` *terms*. A pass can make any range of its results from
any range of their terms, so that both long axes and long windows can be cut into chunks.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import HOST, strategy_of
from poolgpu._engines.tensor.tensors import cached_table, keep, resized
from poolgpu._engines.tensor.traversal import runs
from poolgpu._engines.tensor.traversal.folds import (
    Fold,
    State,
    Taps,
    collapse,
    inner_taps,
    sliced,
    slide,
    slide_clipped,
    written,
)
from poolgpu._ops.geometry.window import Window, ceil_div, overlap
from poolgpu._ops.tensors import along

Out = State | None

_MUCH_PADDING = 1.2
"""A padded axis that is so many times as long is worth a copy of its own."""
_FEW_WINDOWS = 8
_FEW_PHASES = 8
"""Up to this stride, a CPU repeats a row's entries quicker by a strided copy for each phase."""
_MANY_READS = 16
"""Windows that would gather each entry more often than this share their partial results."""
_SMALL_PLANE = 1 << 18
"""A padded plane of up to so many cells is quick to reduce, even if it is nearly all padding."""


@dataclass(frozen=True, eq=False)
class Pass(ABC):
    window: Window
    dim: int
    width: int

    @abstractmethod
    def reads(self, outs: range, terms: range) -> range:
        """The entries that `reduce` must be given. Those off the axis hold the identity."""

    @abstractmethod
    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        """The state of these results, which `out` may hold."""

    def extent(self, outs: int, terms: int) -> int:
        """About how long the axis gets on the way to so many results."""
        return max(outs, len(self.reads(range(outs), range(terms))))

    def _new(self, like: Tensor, size: int) -> Tensor:
        sizes = resized(like.shape[-len(self.window.axes) :], self.dim, size)
        return scratch.as_result(like, self.window, sizes, like.dtype)

    def _spread(self, state: State, fold: Fold, size: int, first: int, stride: int = 1) -> State:
        """`size` identities, over which the state's entries lie `stride` apart from `first` on."""
        spread = [self._new(x, size).fill_(i) for x, i in zip(state, fold.identity, strict=True)]
        if (places := Taps(state[0].shape[self.dim], 1, stride, first=first)).out:
            written(state, tuple([places.tap(x, self.dim, 0) for x in spread]))
        return tuple(spread)


@dataclass(frozen=True, eq=False)
class Sliding(Pass):
    """Term `j` of result `o` is entry `o * stride - begin + j * dilation`."""

    stride: int
    dilation: int
    begin: int
    entries: range | None = None
    """If these are given, short windows read nothing beyond them."""
    pads_itself: bool = False
    """Whether it adds wide padding itself, so that the passes before it have less to do."""

    def reads(self, outs: range, terms: range) -> range:
        return _geometry(self, outs, terms)[0]

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        reads, taps, is_clipped = _geometry(self, outs, terms)
        if not is_clipped and (reach := taps.reach()) != range(len(reads)):
            state = self._spread(state, fold, len(reach), -reach.start)
            taps = taps._replace(first=0)
        return (slide_clipped if is_clipped else slide)(state, fold, self.dim, taps, out)

    def extent(self, outs: int, terms: int) -> int:
        return max(outs, (outs - 1) * self.stride + (terms - 1) * self.dilation + 1)


@lru_cache(maxsize=1024)
def _geometry(of: Sliding, outs: range, terms: range) -> tuple[range, Taps, bool]:
    """What some windows read, where their taps lie in that, and whether they are clipped to it."""
    first, last = (outs[i] * of.stride + terms[i] * of.dilation - of.begin for i in (0, -1))
    reads, taps = range(first, last + 1), Taps(len(outs), len(terms), of.stride, of.dilation)
    if of.entries is not None:
        real = overlap(reads, of.entries)
        clipped = taps._replace(first=first - real.start)
        if inner_taps(clipped, len(real)):
            return real, clipped, True
        if of.pads_itself and len(reads) > _MUCH_PADDING * len(real) > 0:
            return real, clipped, False
    return reads, taps, False


@dataclass(frozen=True, eq=False)
class Phased(Pass):
    """The transpose of strided windows with no dilation.

    Cell `q * stride + r - begin`, whose *phase* is `r`, is in windows `q`, `q - 1` and so on. The
    phases below `kernel % stride` are in one window more than the others.
    """

    stride: int

    def reads(self, outs: range, terms: range) -> range:
        periods = self._periods(outs)
        return range(periods.start - terms[-1], periods.stop - terms.start)

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        axis, count = self.window.axes[self.dim], len(self._periods(outs))
        early = axis.kernel % self.stride if terms.stop == self.width else 0
        if not early:
            shorter = longer = slide(state, fold, self.dim, Taps(count, len(terms)))
        elif len(terms) == 1:
            longer = state
            shorter = tuple(map(torch.full_like, state, fold.identity))
        else:
            shorter = slide(state, fold, self.dim, Taps(count, len(terms) - 1, first=1))
            longer = fold.pair(shorter, sliced(state, self.dim, range(count)), None)
        triples = zip(longer, shorter, out or [None] * len(state), strict=True)
        return tuple([self._repeated(outs, early, *each) for each in triples])

    def _periods(self, outs: range) -> range:
        begin = self.window.axes[self.dim].begin
        first, last = ((outs[i] + begin) // self.stride for i in (0, -1))
        return range(first, last + 1)

    def _repeated(
        self, outs: range, early: int, longer: Tensor, shorter: Tensor, out: Tensor | None
    ) -> Tensor:
        """Each period's sums at its cells: `longer` at the `early` phases, and else `shorter`."""
        dim, stride, count = self.dim, self.stride, longer.shape[self.dim]
        skipped = (outs.start + self.window.axes[dim].begin) % stride
        if count == 1 and (skipped >= early or skipped + len(outs) <= early):
            return (shorter if skipped >= early else longer).expand(
                resized(longer.shape, dim, len(outs))
            )
        cells = self._new(longer, len(outs)) if out is None else out
        most_phases = _FEW_PHASES if cells.stride(dim) == 1 else 2
        if stride <= most_phases and strategy_of(cells).has_cheap_ops:
            for phase in range(stride):
                first, sums = (phase - skipped) % stride, longer if phase < early else shorter
                if repeats := len(range(first, len(outs), stride)):
                    some = sums.narrow(dim, int(phase < skipped), repeats)
                    Taps(repeats, 1, stride, first=first).tap(cells, dim, 0).copy_(some)
            return cells
        # Only the first period and the last can lack some of their cells.
        whole = range(skipped > 0, (skipped + len(outs)) // stride)
        ends = [range(end, end + 1) for end in {0, count - 1} if end not in whole]
        for periods in filter(None, [whole, *ends]):
            first = periods.start * stride - skipped
            for phases, sums in (range(early), longer), (range(early, stride), shorter):
                if kept := overlap(phases, range(-first, len(outs) - first)):
                    taps = Taps(len(periods), len(kept), stride, 1, first + kept.start)
                    taps.unfolded(cells, dim).copy_(sums.narrow(dim, periods.start, len(periods)))
        return cells


@dataclass(frozen=True, eq=False)
class Stuffed(Pass):
    """The transpose of strided, dilated windows: as at stride 1, with identities between them."""

    unstrided: Sliding

    def reads(self, outs: range, terms: range) -> range:
        stride, places = self.window.axes[self.dim].stride, self.unstrided.reads(outs, terms)
        return range(ceil_div(places.start, stride), ceil_div(places.stop, stride))

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        return self.unstrided.reduce(self.stuffed(state, fold, outs, terms), fold, outs, terms, out)

    def stuffed(self, state: State, fold: Fold, outs: range, terms: range) -> State:
        """What `unstrided` reads."""
        stride, places = self.window.axes[self.dim].stride, self.unstrided.reads(outs, terms)
        return self._spread(state, fold, len(places), -places.start % stride, stride)

    def extent(self, outs: int, terms: int) -> int:
        return self.unstrided.extent(outs, terms)


@dataclass(frozen=True, eq=False)
class Tabled(Pass):
    """Gathers each result's terms, which are `step` apart, from where `find` says they are."""

    find: Callable[[Tensor], runs.Runs]
    entries: range
    results: range
    step: int = 1

    def reads(self, outs: range, terms: range) -> range:
        if outs == self.results and len(terms) == self.width:
            return self.entries
        first, _ = self.find(runs.numbers(outs, HOST))
        low, high = int(first.min()), int(first.max()) + 1
        wanted = range(low + terms[0] * self.step, high + terms[-1] * self.step)
        return overlap(wanted, self.entries) or self.entries[:1]

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        index, is_term = _table(self, outs, terms, state[0].device)
        shape = (len(terms), *[1] * (state[0].dim() + self.dim), len(outs), *[1] * (-self.dim - 1))
        index, is_term = index.view(shape), is_term.bool().view(shape)
        pairs = zip(state, fold.identity, strict=True)
        found = tuple([keep(self._at(x, index), is_term, identity) for x, identity in pairs])
        return collapse(found, fold, -len(shape))

    def extent(self, outs: int, terms: int) -> int:
        return max(outs * terms, self._reach(outs, terms))

    def _reach(self, outs: int, terms: int) -> int:
        """About how many entries so many results read."""
        apart = ceil_div(len(self.entries) * (outs - 1), max(len(self.results) - 1, 1))
        return min(len(self.entries), apart + terms * self.step)

    def _at(self, x: Tensor, index: Tensor) -> Tensor:
        """`_gathered`, or else by whole rows, which `index_select` wants in the order of memory."""
        if not strategy_of(x).has_scalar_ops or x.stride(self.dim) == 1:
            return _gathered(x, self.dim, index)
        dim, channels = self.dim, -len(self.window.axes) - 1
        if self.window.channels_last:
            x, dim = x.movedim(channels, -1), dim - 1
        rows = x.index_select(dim, index.flatten()).unflatten(dim, (len(index), -1))
        rows = rows.movedim(dim - 1, 0)
        return rows.movedim(-1, channels) if self.window.channels_last else rows


@cached_table
def _table(of: Tabled, outs: range, terms: range, device: torch.device) -> Tensor:
    """For each term of each result: its place among the entries read, and 1 if it exists."""
    reads, (first, length) = of.reads(outs, terms), of.find(runs.numbers(outs, device))
    term = runs.numbers(terms, device)[:, None]
    index = (first - reads.start).add(term, alpha=of.step).clamp_(0, len(reads) - 1)
    return torch.stack([index, term < length])


@dataclass(frozen=True, eq=False)
class Doubled(Tabled):
    """Reduces all runs of 1, 2, 4 and more terms. A result takes one for each bit of its length."""

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        dim, origin = self.dim, self.reads(outs, terms).start
        first, length = (along(x, dim) for x in self.find(runs.numbers(outs, state[0].device)))
        first = first + (terms.start * self.step - origin)
        length = (length - terms.start).clamp_(0, len(terms))
        total, run = None, 1
        while True:
            count, apart, is_taken = state[0].shape[dim], run * self.step, length & run != 0
            index, pairs = first.clamp(0, count - 1)[None], zip(state, fold.identity, strict=True)
            taken = tuple([keep(_gathered(x, dim, index)[0], is_taken, i) for x, i in pairs])
            total = taken if total is None else fold.pair(total, taken, total)
            if 2 * run > len(terms) or apart >= count:
                return total
            state = slide(state, fold, dim, Taps(count - apart, 2, dilation=apart))
            first, run = first.add_(is_taken, alpha=apart), 2 * run

    def extent(self, outs: int, terms: int) -> int:
        return max(outs, self._reach(outs, terms))


@dataclass(frozen=True, eq=False)
class OneByOne(Pass):
    """A few long adaptive windows, which a CPU reduces quickest each on its own."""

    def reads(self, outs: range, terms: range) -> range:
        return range(self._cells(outs[0], terms).start, self._cells(outs[-1], terms).stop)

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        origin = self.reads(outs, terms).start
        out = out or tuple([self._new(x, len(outs)) for x in state])
        for at, number in enumerate(outs):
            targets = sliced(out, self.dim, range(at, at + 1))
            if cells := self._cells(number, terms):
                taps = Taps(1, len(cells), first=cells.start - origin)
                written(slide(state, fold, self.dim, taps), targets)
            else:
                for target, identity in zip(targets, fold.identity, strict=True):
                    target.fill_(identity)
        return out

    def _cells(self, number: int, terms: range) -> range:
        axis = self.window.axes[self.dim]
        first, end = number * axis.size // axis.out, ceil_div((number + 1) * axis.size, axis.out)
        return range(first + terms.start, min(first + terms.stop, end))


@dataclass(frozen=True, eq=False)
class Listed(Pass):
    """Windows that start where a tensor says, in each plane. They are never cut."""

    starts: Tensor | None = None

    def reads(self, outs: range, terms: range) -> range:
        return range(self.window.axes[self.dim].size)

    def reduce(self, state: State, fold: Fold, outs: range, terms: range, out: Out) -> State:
        if self._overlaps():  # Then it is quicker to reduce a window at every cell, and pick some.
            everywhere = Taps(state[0].shape[self.dim] - self.width + 1, self.width)
            state, terms = slide(state, fold, self.dim, everywhere), range(1)
        rank, device = state[0].dim() + 1, state[0].device
        firsts = runs.window_starts(self.window, self.dim, outs, self.starts, device)
        index = firsts + along(runs.numbers(terms, device), -rank)
        return collapse(tuple([_gathered(x, self.dim, index) for x in state]), fold, -rank)

    def _overlaps(self) -> bool:
        axis = self.window.axes[self.dim]
        return axis.out * axis.kernel > _MANY_READS * axis.size

    def extent(self, outs: int, terms: int) -> int:
        return max(0 if self._overlaps() else outs * terms, self.window.axes[self.dim].size)


def _gathered(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """`x` along `dim` at each `index[term]`, which broadcasts to it in the other dimensions."""
    shape = [len(index), *resized(x.shape, dim, index.shape[dim])]
    return x.expand(len(index), *x.shape).gather(dim, index.expand(shape))


def pass_for(window: Window, dim: int, transposed: bool, avoids_padding: bool) -> Pass:
    """The pass along `dim` of a trimmed `window`. If it `avoids_padding`, it takes more ops."""
    axis = window.axes[dim]
    if window.placement == "listed":
        return Listed(window, dim, axis.kernel)
    if window.placement == "adaptive":
        parts, whole = (axis.size, axis.out) if transposed else (axis.out, axis.size)
        width = min(ceil_div(whole, parts) + (whole % parts > 0), whole)
        if avoids_padding and not transposed and axis.out <= _FEW_WINDOWS < width:
            return OneByOne(window, dim, width)
        find = partial(runs.shares, parts=parts, whole=whole)
        return Tabled(window, dim, width, find, range(whole), range(parts))
    cells, outs = range(*window.real_cells(axis)), range(axis.out)
    mirrored = Sliding(window, dim, axis.kernel, 1, axis.dilation, axis.span - 1 - axis.begin)
    if window.footprint is not None:  # Each tap must keep its number.
        if not transposed:
            return Sliding(window, dim, axis.kernel, axis.stride, axis.dilation, axis.begin)
        return mirrored if axis.stride == 1 else Stuffed(window, dim, axis.kernel, mirrored)
    # A kernel may dwarf its input, and then only the taps that land on a cell are read.
    reaches = [(each.out - 1) * each.stride + each.span for each in window.axes]
    is_sparse = reaches[dim] > 4 * (len(cells) + axis.out)
    if is_sparse and transposed:
        step = runs.window_step(axis)
        width = min(ceil_div(axis.out, step), ceil_div(axis.span, axis.stride * step))
        find = partial(runs.windows_of_cells, axis=axis)
        kind = Doubled if len(cells) * width > _MANY_READS * len(outs) else Tabled
        return kind(window, dim, width, find, outs, cells, step)
    is_mostly_padding = axis.span > 4 * len(cells) and math.prod(reaches) > _SMALL_PLANE
    if is_sparse or (is_mostly_padding and not transposed):
        width = min(axis.kernel, ceil_div(len(cells), axis.dilation))
        find = partial(runs.cells_of_windows, axis=axis, low=cells.start, high=cells.stop)
        kind = Doubled if len(outs) * width > _MANY_READS * len(cells) else Tabled
        return kind(window, dim, width, find, cells, outs, axis.dilation)
    if not transposed:
        entries = cells if avoids_padding else None
        return Sliding(window, dim, axis.kernel, axis.stride, axis.dilation, axis.begin, entries)
    if axis.stride == 1 and (axis.out > 1 or axis.dilation > 1):
        return replace(mirrored, entries=outs if avoids_padding else None)
    if axis.dilation > 1:
        return Stuffed(window, dim, axis.kernel, mirrored)
    # One window may have any stride, and one that spans the axis makes it a single period.
    stride = axis.stride if axis.out > 1 else max(axis.kernel, cells.stop + axis.begin)
    return Phased(window, dim, ceil_div(axis.kernel, stride), stride)
