"""Finds a window's cell of any rank in a tile along one axis, through a wavelet matrix.

Each *level* sorts the cells stably by one bit of their index, highest bit first. The cells of a
window that agree in the bits so far then lie side by side, and two counts say how many have a 0
next.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from poolgpu._engines.tensor.sorting.tiles import Tiles


class Wavelet:
    """Its methods take and give int64 `(count, tiles, windows)`."""

    def __init__(self, tiles: Tiles, room: int) -> None:
        self._tiles, self._bits = tiles, range((tiles.size - 1).bit_length())[::-1]
        starts = tiles.numbered([1] * len(tiles.lines))[1]
        self._ends = torch.stack([starts, starts + tiles.taps])[:, None, None]
        # Levels that would take too much room are made again for each search.
        is_small = 4 * tiles.places.numel() * len(self._bits) <= room
        self._kept = list(self._made()) if is_small else None

    def _made(self) -> Iterator[Tensor]:
        """For each level: how many cells before each position, and the end, have the bit set."""
        indices = self._tiles.indices
        count, size = indices.shape
        positions = torch.arange(size, dtype=torch.int32, device=indices.device)
        for bit in self._bits:
            is_set, ones = (indices >> bit).bitwise_and_(1), indices.new_zeros(count, size + 1)
            torch.cumsum(is_set, -1, dtype=torch.int32, out=ones[:, 1:])
            yield ones
            if bit:
                moved = _moved(positions - ones[:, :-1], ones[:, :-1], is_set, ones)
                indices = torch.empty_like(indices).scatter_(-1, moved.long(), indices)

    def select(self, ranks: Tensor) -> Tensor:
        """The index of each window's cell that has so many before it."""
        return self._walk(ranks, is_rank=True)

    def below(self, index: Tensor) -> Tensor:
        """How many of each window's cells have a lower index."""
        return self._walk(index, is_rank=False)

    def _walk(self, given: Tensor, is_rank: bool) -> Tensor:
        shape = len(given), len(self._tiles.places), self._tiles.windows
        given = given.new_empty(shape, dtype=torch.int32).copy_(given)
        ends, found = self._ends.expand(2, *shape), torch.zeros_like(given)
        for bit, level in zip(self._bits, self._kept or self._made(), strict=True):
            ones = level.expand(*ends.shape[:-1], -1).gather(-1, ends.long())
            zeros = ends - ones
            lower = zeros[1] - zeros[0]
            if is_rank:
                is_set = torch.ge(given, lower, out=torch.empty_like(given))
                given -= lower.mul_(is_set)
                found.add_(is_set, alpha=1 << bit)
            else:
                is_set = (given >> bit).bitwise_and_(1)
                found += lower.mul_(is_set)
            ends = _moved(zeros, ones, is_set, level)
        return found.long()


def _moved(zeros: Tensor, ones: Tensor, is_set: Tensor, level: Tensor) -> Tensor:
    """Where a position with these counts lies at the next level, among the 0s or among the 1s."""
    all_zeros = level.shape[-1] - 1 - level[:, -1:]
    return (ones - zeros).add_(all_zeros).mul_(is_set).add_(zeros)
