"""Finds a window's cell of any rank in a tile of any shape, in two steps.

The sorted cells are cut into *bins*. Window sums count how many cells a window has before each bin,
which finds the bin. Each cell of that bin is then tested for lying in the window.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.sorting.plans import STEPS, most_real
from poolgpu._engines.tensor.sorting.tiles import Tiles, narrowest
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.geometry.tiles import Frame, members, pitches_of
from poolgpu._ops.geometry.window import ceil_div
from poolgpu._platform.devices import sent


def _members(frame: Frame, footprint: str | None, device: torch.device) -> Tensor:
    """1 at each offset that lies in the window. That of a box takes no copy from the host."""
    if footprint is not None:
        return sent(members(frame, footprint), device)
    table = torch.zeros(frame.sizes, dtype=torch.uint8, device=device)
    pairs = zip(frame.margins, frame.lines, strict=True)
    table[tuple([slice(margin, margin + line.kernel) for margin, line in pairs])].fill_(1)
    return table.flatten()


class Bins:
    """Its methods take and give int64 `(count, tiles, windows)`. A bin has `size` cells."""

    def __init__(self, tiles: Tiles, size: int, room: int) -> None:
        self._step_bytes = room // STEPS
        self._tiles, self._size, self._count = tiles, size, ceil_div(tiles.size, size)
        self._shape = len(tiles.places), tiles.windows
        self._dtype = narrowest(max(tiles.taps, self._count))

        frame = Frame(tiles.lines, (1,) * len(tiles.lines))
        self._members = _members(frame, tiles.window.footprint, tiles.device)
        of_cells, of_windows = tiles.numbered(pitches_of(frame.sizes))
        self._origins = (of_windows - frame.zero).repeat(len(tiles.places))[:, None]
        offsets = of_cells.new_zeros(len(tiles.places), self._count * size)
        offsets[:, : tiles.size] = of_cells.expand(len(offsets), -1).gather(-1, tiles.places)
        self._offsets = offsets.view(-1, size)

        # No search reaches the bins that hold only cells that do not count.
        self._searched = ceil_div(most_real(tiles.window, tiles.size), size)
        # Counts that would take too much room are made again for each search.
        is_small = self._searched * self._origins.numel() * self._dtype.itemsize <= room // 2
        self._kept = list(self._made()) if is_small else None

    def _made(self) -> Iterator[tuple[range, Tensor]]:
        """Some bins, with how many cells each window has before each."""
        tiles = self._tiles
        edges = torch.arange(self._count, device=tiles.device).to(self._dtype)
        of_indices = edges.repeat_interleave(self._size).expand(len(tiles.places), -1)
        of_places = torch.empty_like(tiles.places, dtype=self._dtype)
        bins = tiles.spread(of_places.scatter_(-1, tiles.places, of_indices), self._dtype)
        most = max(self._step_bytes // bins.nbytes, 1)
        for some in chunks.pieces(range(1, self._searched), most) if self._searched > 1 else []:
            yield some, tiles.reduce(tiles.compared(bins, torch.lt, some))

    def _like_counts(self, values: Tensor) -> Tensor:
        """`values` for each window, in the dtype and the memory order of the counts."""
        across = values.new_empty(len(values), *self._shape[::-1], dtype=self._dtype)
        return across.mT.copy_(values)

    def select(self, ranks: Tensor) -> Tensor:
        """The index of each window's cell that has so many before it."""
        wanted = self._like_counts(ranks)
        bins, before = torch.zeros_like(wanted), torch.zeros_like(wanted)
        for _, counts in self._kept or self._made():
            is_passed = scratch.like(counts)
            for own, passed, most in zip(wanted, bins, before, strict=True):
                torch.le(counts, own, out=is_passed)
                passed += is_passed.mT.sum(0, dtype=self._dtype).T
                torch.maximum(most, is_passed.mul_(counts).mT.amax(0).T, out=most)
        index = self._within(bins, wanted - before, is_rank=True) + bins.long() * self._size
        return index.clamp_(max=self._tiles.size - 1)  # An empty window's search finds no cell.

    def below(self, index: Tensor) -> Tensor:
        """How many of each window's cells have a lower index."""
        bins = self._like_counts(index // self._size)
        before = torch.zeros_like(bins)
        for some, counts in self._kept or self._made():
            at = bins.long() - some.start
            found = counts.gather(0, at.clamp(0, len(some) - 1))
            before += found.mul_((at >= 0) & (at < len(some)))
        return self._within(bins, index % self._size, is_rank=False) + before

    def _within(self, bins: Tensor, given: Tensor, is_rank: bool) -> Tensor:
        """Within each window's bin: the position of a `given` rank, or the rank of a position."""
        size, dtype, device = self._size, narrowest(self._size), bins.device
        firsts = torch.arange(self._shape[0], dtype=torch.int32, device=device) * self._count
        rows = (bins + firsts[:, None]).reshape(len(bins), -1)
        given = given.to(dtype).reshape(len(bins), -1, 1)
        found, positions = torch.empty_like(rows), torch.arange(size, device=device).to(dtype)
        most = max(self._step_bytes // (4 * size), 1)
        for at in range(len(rows)):
            for some in chunks.pieces(range(rows.shape[1]), most):
                own = slice(some.start, some.stop)
                offsets = self._offsets.index_select(0, rows[at, own]).sub_(self._origins[own])
                flags = self._members.index_select(0, offsets.flatten()).view(-1, size).to(dtype)
                if is_rank:
                    flags = flags.cumsum(-1, dtype=dtype).le_(given[at, own])
                else:
                    flags *= positions < given[at, own]
                found[at, own] = flags.sum(-1, dtype=dtype)
        return found.view(bins.shape).long()
