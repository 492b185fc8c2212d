"""Finds a window's cell of any rank in a tile along one axis, through a wavelet matrix.

Each *level* sorts the cells stably by one bit of their index, highest bit first. The cells of a
window that agree in the bits so far then lie side by side, and two counts say how many have a 0
next.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from poolgpu._engines.tensor.sorting.tiles import Tiles


class Wavelet:
    """Its methods take and give int64 `(count, tiles, windows)`."""

    def __init__(self, tiles: Tiles, room: int) -> None:
        self._tiles, self._bits = tiles, range((tiles.size - 1).bit_length())[::-1]
        starts = tiles.numbered([1] * len(tiles.lines))[1]
        self._ends = torch.stack([starts, starts + tiles.taps])[:, None, None]
        # Levels that would take too much room are made again for each question.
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

    def _levels(self) -> Iterable[tuple[int, Tensor]]:
        return zip(self._bits, self._kept or self._made(), strict=True)

    def select(self, ranks: Tensor) -> Tensor:
        """The index of each window's cell that has so many before it."""
        left = self._for_each_window(ranks)
        ends, index = self._ends.expand(2, *left.shape), torch.zeros_like(left)
        for bit, level in self._levels():
            zeros, ones = _counts(level, ends)
            lower = zeros[1] - zeros[0]
            is_set = torch.ge(left, lower, out=torch.empty_like(left))
            left -= lower.mul_(is_set)
            index.add_(is_set, alpha=1 << bit)
            ends = _moved(zeros, ones, is_set, level)
        return index.long()

    def below(self, index: Tensor) -> Tensor:
        """How many of each window's cells have a lower index."""
        index = self._for_each_window(index)
        ends, count = self._ends.expand(2, *index.shape), torch.zeros_like(index)
        for bit, level in self._levels():
            (zeros, ones), is_set = _counts(level, ends), (index >> bit).bitwise_and_(1)
            count += (zeros[1] - zeros[0]).mul_(is_set)
            ends = _moved(zeros, ones, is_set, level)
        return count.long()

    def _for_each_window(self, values: Tensor) -> Tensor:
        shape = len(values), len(self._tiles.places), self._tiles.windows
        return values.new_empty(shape, dtype=torch.int32).copy_(values)


def _counts(level: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """How many cells before these positions have a 0, and how many a 1."""
    ones = level.expand(*positions.shape[:-1], -1).gather(-1, positions.long())
    return positions - ones, ones


def _moved(zeros: Tensor, ones: Tensor, is_set: Tensor, level: Tensor) -> Tensor:
    """Where a position with these counts lies at the next level, among the 0s or among the 1s."""
    all_zeros = level.shape[-1] - 1 - level[:, -1:]
    return (ones - zeros).add_(all_zeros).mul_(is_set).add_(zeros)
