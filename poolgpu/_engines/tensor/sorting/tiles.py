"""Gathers and sorts the cells of some tiles.

A cell's *place* is its row-major number in its tile, and its *index* its number in sorted order.
Equal cells are sorted by place, and cells that do not count come last.
"""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.sorting.picks import Pick, sort_keys
from poolgpu._engines.tensor.sorting.plans import plan_for, sizes_of
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import Ranges, both, keep, part, planes_as_rows
from poolgpu._engines.tensor.traversal import footprints
from poolgpu._engines.tensor.traversal.folds import SUMS, Fold, State, Taps, slide
from poolgpu._engines.tensor.traversal.patches import spread_mask
from poolgpu._engines.tensor.traversal.runs import numbers
from poolgpu._ops import padding
from poolgpu._ops.geometry import footprint
from poolgpu._ops.geometry.tiles import pitches_of
from poolgpu._ops.order import MODE, OrderStatistic
from poolgpu._ops.tensors import along, bits
from poolgpu._platform.devices import sent

_ABSENT = 1 << 31
"""Beside a place, it sends a cell that does not count behind those that have the highest key."""


def narrowest(most: int) -> torch.dtype:
    """The dtype for counts up to `most`."""
    return torch.uint8 if most < 1 << 8 else torch.int16 if most < 1 << 15 else torch.int32


def _crossed(lines: Sequence[Tensor], combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A `(tiles, cells)` table for all the axes, from one for each."""

    def cross(a: Tensor, b: Tensor) -> Tensor:
        return combine(a[:, None, :, None], b[None, :, None, :]).flatten(2).flatten(0, 1)

    return functools.reduce(cross, lines)


class Tiles:
    """The tiles of some planes in a `box`: a range of rows and one of classes for each axis."""

    def __init__(
        self, op: OrderStatistic, planes: Ranges, box: Ranges, x: Tensor, mask: Tensor | None
    ) -> None:
        lines = plan_for(op.window, op.reducer is MODE).lines
        self.window, self.lines, self.device = op.window.trimmed(), lines, x.device
        self._planes, self._box = planes, box
        self.size, self.windows = sizes_of(lines)
        self.taps = math.prod(n.kernel for n in lines) if self.window.is_box else self.window.taps
        self._skipped: list[Tensor] = []
        """For each axis and tile: the taps before its first cell, if the kernel is clipped."""
        self.cells, kept = self._load(x, mask)
        keys, is_nan, self.is_exact = sort_keys(self.cells, op, kept, torch.int32)
        self.real = None if kept is None else kept.sum(-1, keepdim=True, dtype=torch.int32)
        """How many cells of each tile count. None if all do."""
        self.nans = None if is_nan is None else is_nan.sum(-1, keepdim=True, dtype=torch.int32)
        """How many of those are NaN. None if there is sure to be none."""
        self.keys, self.places = _sorted(keys, kept)

    def _load(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The cells, as `(tiles, places)`, and which of them count."""
        window, sources, are_real, are_own = self.window, [], [], []
        for axis, line, rows, classes in zip(
            window.axes, self.lines, self._box[::2], self._box[1::2], strict=True
        ):
            firsts = numbers(rows, x.device)[:, None] * line.windows * line.classes
            starts = (firsts + numbers(classes, x.device)).view(-1, 1) * axis.stride - axis.begin
            low, high = window.real_cells(axis)
            skipped = (-((starts - low) // axis.dilation)).clamp_(0, axis.kernel - line.kernel)
            at = starts + (skipped + numbers(range(line.extent), x.device)) * axis.dilation
            self._skipped.append(skipped)
            are_real.append((at >= low) & (at < high))
            are_own.append((at >= 0) & (at < axis.size))
            cells = padding.source(at, axis.size, window.padding_mode)
            sources.append(cells.clamp_(0, axis.size - 1))

        is_own = _crossed(are_own, torch.logical_and) if window.padding_mode == "constant" else None
        cells = keep(self._gathered(x, sources), is_own, window.padding_value)
        kept = None
        if not (strategy_of(x).reads_values and all(each.all() for each in are_real)):
            kept = _crossed(are_real, torch.logical_and)
        if mask is not None:
            is_kept = self._gathered(spread_mask(mask, window, len(self._planes)), sources).bool()
            kept = both(kept, is_kept if is_own is None else is_kept | ~is_own)
        if window.footprint is not None and self.windows == 1:
            taps = footprint.grid(window.footprint, window.kernel).ravel()
            kept = both(kept, sent(taps, x.device))
        if kept is not None:
            kept = kept.expand(cells.shape).reshape(-1, self.size)
        return cells.reshape(-1, self.size), kept

    def _gathered(self, x: Tensor, sources: list[Tensor]) -> Tensor:
        """The cells of `x` at a table for each axis, as `(*planes, tiles, places)`."""
        rows, pitches = planes_as_rows(x, self._planes, self.window.sizes)
        index, planes = _crossed(list(map(torch.mul, sources, pitches)), torch.add), rows.shape[:-1]
        rows = rows.unsqueeze(-2).expand(*planes, len(index), -1)
        return rows.gather(-1, index.expand(*planes, -1, -1)).view(x.dtype)

    def numbered(self, pitches: Sequence[int]) -> tuple[Tensor, Tensor]:
        """With these `pitches` for the axes: each place, and the first tap of each window."""
        of_cells, of_windows = [], []
        for line, pitch in zip(self.lines, pitches, strict=True):
            along = torch.arange(line.extent, dtype=torch.int32, device=self.device)[None] * pitch
            of_cells.append(along)
            of_windows.append(along[:, : line.windows * line.step : line.step][:, : line.windows])
        return _crossed(of_cells, torch.add)[0], _crossed(of_windows, torch.add)[0]

    @functools.cached_property
    def indices(self) -> Tensor:
        """The index of the cell at each place."""
        counting = torch.arange(self.size, dtype=torch.int32, device=self.device)
        found = torch.empty_like(self.places, dtype=torch.int32)
        return found.scatter_(-1, self.places, counting.expand(found.shape))

    def firsts(self) -> Tensor:
        """For each index, the first that has the same value."""
        counting = torch.arange(self.size, device=self.device)
        starts = counting * (self.keys != self.keys.roll(1, -1))
        return starts.cummax(-1).values

    def first_equal(self, index: Tensor) -> Tensor:
        """`firsts` at an `index` of shape `(count, tiles, windows)`."""
        return self.firsts().expand(len(index), -1, -1).gather(-1, index)

    def spread(self, of_places: Tensor, dtype: torch.dtype) -> Tensor:
        """`(tiles, *extents)` from `(tiles, places)`. Tiles lie innermost, for long rows."""
        across = of_places.new_empty(self.size, len(of_places), dtype=dtype).copy_(of_places.T)
        return across.view(*[line.extent for line in self.lines], -1).movedim(-1, 0)

    def compared(self, x: Tensor, compare: Callable[..., Tensor], values: range) -> Tensor:
        """Flags in the dtype of a `spread` `x`, with a first dimension for the `values`."""
        flags = scratch.dense(x, (len(values), *x.shape), x.dtype, (x.numel(), *x.stride()))
        return compare(x, along(numbers(values, x.device).to(x.dtype), -flags.dim()), out=flags)

    def reduce(self, x: Tensor, fold: Fold = SUMS[1]) -> Tensor:
        """Reduces each window of a `spread` `x`, to `(..., tiles, windows)`."""
        window, rank = self.window, len(self.lines)
        state: State = (x,)
        taps = [Taps(line.windows, line.kernel, line.step) for line in self.lines]
        if window.footprint is None:
            for dim in range(-rank, 0):
                state = slide(state, fold, dim, taps[dim])
        else:
            terms = tuple(map(range, window.kernel))
            state = footprints.reduce(state, fold, window, taps, terms, is_mirrored=False)
        return state[0].flatten(-rank)

    def among(self, limit: Tensor | None) -> Tensor:
        """How many cells of each window have an index below its tile's `limit`, if there is one."""
        if limit is None:
            return torch.full((len(self.places), 1), self.taps, device=self.device)
        if self.windows == 1:
            return limit
        return self.reduce(self.spread(self.indices < limit, narrowest(self.taps)))

    def at(self, index: Tensor, finds_taps: bool) -> Pick:
        """Each window's cell of that `index`, and which of its taps that is."""
        places = self.places.gather(-1, index.expand(len(self.places), self.windows))
        values = bits(self.cells).gather(-1, places).view(self.cells.dtype)
        if not finds_taps or (self.windows == 1 and self.size == self.window.cells):
            return values, places if finds_taps else None
        pitches = pitches_of(self.window.kernel)
        of_cells, of_windows = self.numbered(pitches)
        taps = of_cells.expand(len(places), -1).gather(-1, places) - of_windows
        skipped = _crossed(list(map(torch.mul, self._skipped, pitches)), torch.add)
        return values, (taps.view(-1, len(skipped), self.windows) + skipped).view(taps.shape)

    def store(self, whole: Tensor, found: Tensor) -> None:
        """Writes `(tiles, windows)` into `(planes, *outs)`, which has room for whole tiles."""
        sizes = [n for line in self.lines for n in (line.rows, line.windows, line.classes)]
        dims = range(2, len(sizes) + 1, 3)
        grid = whole.view(-1, *sizes).movedim(tuple(dims), tuple(range(-len(dims), 0)))
        target = part(grid, *self._box, *[range(line.windows) for line in self.lines])
        target.copy_(found.expand(len(self.places), self.windows).reshape(target.shape))


def _sorted(keys: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
    """The keys of each row in order, and their int64 places."""
    if keys.element_size() == 8:
        keys, places = keys.sort(dim=-1, stable=True)
        if kept is None:
            return keys, places
        is_absent = (~kept).gather(-1, places).to(torch.uint8)
        order = is_absent.sort(dim=-1, stable=True).indices
        return keys.gather(-1, order), places.gather(-1, order)
    packed = scratch.converted(keys, torch.int64).bitwise_left_shift_(32)
    packed.bitwise_or_(torch.arange(keys.shape[-1], device=keys.device))
    if kept is not None:
        packed.add_(~kept, alpha=_ABSENT)
    if strategy_of(packed).has_host_memory:  # numpy sorts with vector instructions.
        packed.numpy().sort()
    else:
        packed = packed.sort().values
    return (packed >> 32).to(keys.dtype), packed.bitwise_and_(_ABSENT - 1)
