"""The one traversal: reduces windows, or their transpose, a chunk and an axis at a time."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import Strategy, strategy_of
from poolgpu._engines.tensor.tensors import Ranges, part
from poolgpu._engines.tensor.traversal import chunks, footprints
from poolgpu._engines.tensor.traversal.binomial import Binomial, binomial_pass
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.folds import Fold, State, Taps, sliced, slide
from poolgpu._engines.tensor.traversal.passes import Listed, Sliding, Stuffed, pass_for
from poolgpu._engines.tensor.traversal.patches import Patch
from poolgpu._ops import padding
from poolgpu._ops.geometry.window import Axis, Window, overlap
from poolgpu._platform.pages import reuse_freed_blocks

Load = Callable[[Patch], State]
"""Gives the state of all of a patch's entries."""


class Sweep:
    """The passes over one window, and the tiles in which a device takes them."""

    starts: Tensor | None = None
    """Where listed windows start, in the planes that `listed` was given."""

    def __init__(
        self,
        window: Window,
        transposed: bool,
        channels: int,
        cell_bytes: int,
        strategy: Strategy,
        is_padded: bool,
    ) -> None:
        self.window = window = window.trimmed()
        self.transposed = transposed
        self._strategy = strategy
        rank = len(window.axes)
        is_global = (
            not transposed
            and window.placement == "sliding"
            and window.is_box
            and all(a.out == a.dilation == 1 for a in window.axes)
        )
        avoids_padding = strategy.has_cheap_ops and not (is_padded or is_global)
        make = binomial_pass if window.is_binomial else pass_for
        self.passes = [make(window, dim, transposed, avoids_padding) for dim in range(-rank, 0)]
        is_sliding = all(isinstance(each, Sliding) for each in self.passes)
        self._is_global = is_global and is_sliding
        cells = tuple([range(*window.real_cells(axis)) for axis in window.axes])
        self.entries = tuple(map(range, window.outs)) if transposed else cells
        """What it reads: the cells or, if it is transposed, the windows."""
        sizes = window.sizes if transposed else window.outs
        self.results = tuple(map(range, sizes))
        self.terms = tuple([range(each.width) for each in self.passes])
        reuse_freed_blocks()
        self.tiling = chunks.tiling(self.passes, sizes, channels, cell_bytes, strategy.tile_bytes)
        self.is_whole = self.tiling[:3] == (sizes, tuple(map(len, self.terms)), channels)
        """Whether no plane is cut, nor an image whose channels are innermost."""
        self.holds_all_taps = is_sliding and self.tiling.terms == tuple(map(len, self.terms))
        """Whether each patch of a padded sweep has every tap of its windows."""
        # Axes that shrink go first, so that no pass is larger than both ends. A CPU is slowest
        # at the innermost axis, which so comes when the data is smallest.
        is_idle = [
            isinstance(p, Sliding | Binomial) and a == Axis(a.size, a.size, 1)
            for p, a in zip(self.passes, window.axes, strict=True)
        ]
        order = [at for at in range(rank) if not is_idle[at]][:: -1 if transposed else 1]
        self._order = sorted(order, key=lambda at: sizes[at] > len(self.entries[at]))
        for at in self._order[1:]:
            if isinstance(later := self.passes[at], Sliding):
                self.passes[at] = replace(later, pads_itself=True)

    def chunks(self, x: Tensor) -> Iterable[Chunk]:
        """The chunks for all the planes of an operand `x`."""
        return self.cut(tuple(map(range, x.shape[: -len(self.passes)])), self.results)

    def cut(self, planes: Ranges, outs: Ranges) -> Iterable[Chunk]:
        """The chunks that make up these results of these planes."""
        tiling = self.tiling
        nbytes = math.prod(map(len, planes)) * tiling.nbytes // tiling.channels
        if self.is_whole and nbytes <= self._strategy.thread_bytes:
            return [Chunk(planes, outs)]
        channels = tiling.channels if self.window.channels_last else 0
        groups = chunks.groups(self._strategy, planes, tiling.nbytes, channels)
        return itertools.starmap(Chunk, itertools.product(groups, self.tiles(outs)))

    def tiles(self, outs: Ranges) -> Iterator[Ranges]:
        return chunks.boxes(outs, self.tiling.outs)

    def patch(self, planes: Ranges, outs: Ranges, terms: Ranges) -> Patch:
        """What these `terms` of these results read."""
        if self.window.placement == "listed":  # Caching it would keep the starts alive.
            return Patch(self.window, planes, self.entries, self.entries)
        return Patch(self.window, planes, *_reads(self, outs, terms))

    def listed(self, starts: Tensor | None, planes: Ranges) -> "Sweep":
        """This sweep for some planes of listed windows."""
        if starts is None:
            return self
        bound = copy.copy(self)
        bound.starts = starts = part(starts, *planes, range(starts.shape[-1]))
        bound.passes = [replace(p, starts=starts) for p in self.passes if isinstance(p, Listed)]
        return bound

    def reduce(self, chunk: Chunk, load: Load, fold: Fold, out: Tensor | None = None) -> State:
        """The state of each result of a chunk. It may be `out`, or a view of the loaded state."""
        blocks = functools.partial(self._blocks, load, fold, self.terms)
        if self.transposed and self.window.padding_mode:
            return self.folded(chunk.outs, lambda box: blocks(Chunk(chunk.planes, box)), fold)
        return blocks(chunk, out)

    def folded(
        self, cells: Ranges, at: Callable[[Ranges], State], fold: Fold, dim: int = -1
    ) -> State:
        """The state of `cells` together with that of the padding which repeats them.

        `at` gives the state of any box of cells and padding.
        """
        mode = self.window.padding_mode
        if mode in (None, "constant") or -dim > len(cells):
            return at(cells)

        def inner(places: range) -> State:
            box = list(cells)
            box[dim] = places
            return self.folded(tuple(box), at, fold, dim - 1)

        axis, own = self.window.axes[dim], cells[dim]
        low, high = self.window.real_cells(axis)
        near = range(own.start or low, high if own.stop == axis.size else own.stop)
        wide = inner(near)
        total = sliced(wide, dim, own, near.start)
        if borders := padding.borders(axis, mode, own):
            total = tuple([scratch.like(x).copy_(x) for x in total])
        for border in borders:
            places, sources = border.places, border.cells
            is_held = overlap(places, near) == places
            terms = sliced(wide, dim, places, near.start) if is_held else inner(places)
            if border.copies > 1:
                terms = slide(terms, fold, dim, Taps(len(sources), border.copies, 1, border.period))
            if border.is_mirrored:
                terms = tuple([x.flip(dim) for x in terms])
            targets = sliced(total, dim, sources, own.start)
            fold.pair(targets, terms, targets)
        return total

    def _blocks(
        self, load: Load, fold: Fold, terms: Ranges, chunk: Chunk, out: Tensor | None = None
    ) -> State:
        """Reduces the `terms` of each result, in halves if they do not fit in a tile."""
        for at, (each, most) in enumerate(zip(terms, self.tiling.terms, strict=True)):
            if len(each) > most:
                halves = each[: len(each) // 2], each[len(each) // 2 :]
                blocks = [(*terms[:at], half, *terms[at + 1 :]) for half in halves]
                first, second = (self._blocks(load, fold, each, chunk) for each in blocks)
                return fold.pair(first, second, None)
        state, outs = load(self.patch(*chunk, terms)), chunk.outs
        if self.window.footprint is not None:
            return self._in_footprint(state, fold, outs, terms)
        if self._is_global:
            flat = *[1] * (len(outs) - 1), -1
            rows = tuple([x.reshape(*x.shape[: -len(outs)], *flat) for x in state])
            return slide(rows, fold, -1, Taps(1, rows[0].shape[-1]))
        target = (out,) if out is not None and out.dtype == state[0].dtype else None
        for at in self._order:
            into = target if at == self._order[-1] else None
            state = self.passes[at].reduce(state, fold, outs[at], terms[at], into)
        return state

    def _in_footprint(self, state: State, fold: Fold, outs: Ranges, terms: Ranges) -> State:
        """Reduces all the axes at once. The transpose has the mirrored footprint, at stride 1."""
        window, taps = self.window, []
        for each, axis, *ranges in zip(self.passes, window.axes, outs, terms, strict=True):
            if isinstance(each, Stuffed):
                state = each.stuffed(state, fold, *ranges)
            stride = 1 if self.transposed else axis.stride
            taps.append(Taps(len(ranges[0]), len(ranges[1]), stride, axis.dilation))
        return footprints.reduce(state, fold, window, taps, terms, self.transposed)


@functools.lru_cache(maxsize=512)
def _reads(sweep: Sweep, outs: Ranges, terms: Ranges) -> tuple[Ranges, Ranges]:
    ranges = tuple([p.reads(*each) for p, *each in zip(sweep.passes, outs, terms, strict=True)])
    return ranges, tuple(map(overlap, ranges, sweep.entries))


_cached = functools.lru_cache(maxsize=512)(Sweep)


def sweep_for(
    window: Window, x: Tensor, cell_bytes: int, transposed: bool = False, is_padded: bool = False
) -> Sweep:
    """The sweep for an operand `x`, if the state of one entry takes `cell_bytes`.

    If it `is_padded`, its patches reach into the padding wherever a window does.
    """
    channels = x.shape[-len(window.axes) - 1] if window.channels_last else 1
    return _cached(window, transposed, channels, cell_bytes, strategy_of(x), is_padded)
