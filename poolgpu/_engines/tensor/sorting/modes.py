"""Finds each window's most frequent value among a tile's sorted cells."""

from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.sorting import halving
from poolgpu._engines.tensor.sorting.plans import STEPS, summing_time
from poolgpu._engines.tensor.sorting.tiles import SUM, Tiles, narrowest
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._engines.tensor.traversal.folds import extreme_fold

_FEW_LABELS = 32
"""So few are always quickest to count one by one."""
_SCORED_WINDOW = 2.5
"""The nanoseconds in which a CPU scores one label in one window."""


def most_frequent(tiles: Tiles, finds_first: bool, room: int) -> tuple[Tensor, bool]:
    """The index of a cell that holds the mode, as `(1, tiles, windows)`.

    It also tells whether that is sure to be the window's first such cell, as is wanted if it
    `finds_first`. If not, no cell of the window that holds the mode has a lower index.
    """
    size, firsts, is_first = tiles.size, tiles.firsts(), True
    counting = torch.arange(size, device=tiles.device)
    repeats = counting - firsts
    if tiles.real is not None:
        repeats *= counting < tiles.real
    if tiles.windows == 1:
        least, index = counting[:1], firsts.gather(-1, repeats.argmax(-1, keepdim=True))
    else:
        # The less an index is, the more it is worth.
        worth = tiles.spread(size - tiles.indices, narrowest(size))
        least = size - tiles.reduce((worth,), extreme_fold(0))[0].long()
        labels = _Labels.of(tiles, repeats)
        if _is_counting_quicker(tiles, labels.most):
            best = _by_counting(tiles, labels, worth if finds_first else None, least, room)
            is_first = finds_first
        else:
            best, is_first = _by_halving(tiles, firsts, room), False
        index = size - best.long() % (size + 1)
    if tiles.nans is not None:
        index = torch.where(least < tiles.nans, least, index)
    return index[None], is_first


class _Labels(NamedTuple):
    """Each value that a tile repeats has a label, from 1 up. Other cells have 0."""

    of_indices: Tensor
    is_first: Tensor
    most: int
    """The most labels that a tile has or, if the host may not look, can have."""

    @classmethod
    def of(cls, tiles: Tiles, repeats: Tensor) -> "_Labels":
        is_first = (repeats == 1).roll(-1, -1)
        labels = is_first.cumsum(-1) * (is_first | (repeats > 0))
        most = min(tiles.size // 2, 256 ** tiles.keys.element_size())
        return cls(
            labels, is_first, int(labels.amax()) if strategy_of(labels).reads_values else most
        )


def _is_counting_quicker(tiles: Tiles, count: int) -> bool:
    each = summing_time(tiles.window, tiles.lines) + _SCORED_WINDOW * tiles.windows
    return count <= _FEW_LABELS or count * each <= halving.nanoseconds(tiles)


# A *score* is a window's count of a value times `size + 1`, plus the worth of a cell that holds it.


def _score_dtype(tiles: Tiles) -> torch.dtype:
    return torch.int32 if (tiles.taps + 1) * (tiles.size + 1) < 2**31 else torch.int64


def _by_halving(tiles: Tiles, firsts: Tensor, room: int) -> Tensor:
    """A value's label is its first index. Cells that do not count share one that cannot win."""
    size, indices = tiles.size, tiles.indices.long()
    labels = firsts.gather(-1, indices)
    if tiles.real is not None:
        labels.masked_fill_(indices >= tiles.real, size)
    scores = torch.arange(size, -1, -1, dtype=_score_dtype(tiles), device=tiles.device)
    scores[size:].fill_(-tiles.taps * (size + 1))
    return halving.best_scores(tiles, labels, scores.expand(len(labels), -1), size + 1, room)


def _by_counting(
    tiles: Tiles, repeated: _Labels, worth: Tensor | None, least: Tensor, room: int
) -> Tensor:
    """Counts each value that a tile repeats. Where none repeats, the `least` cell is the mode."""
    size, taps, wide = tiles.size, tiles.taps, _score_dtype(tiles)
    labels, is_first, count = repeated
    dtype = narrowest(max(taps, count))
    of_places = tiles.spread(labels.gather(-1, tiles.indices.long()), dtype)
    worths = (size - torch.arange(size, device=tiles.device)).to(wide).expand(labels.shape)
    of_labels = worths.new_zeros(len(labels), count + 1).scatter_(-1, labels * is_first, worths)
    best = (2 * size + 1 - least).to(wide)
    step = max(room // STEPS // (4 * labels.numel()), 1)
    for some in chunks.pieces(range(1, count + 1), step) if count else []:
        own = torch.arange(some.start, some.stop, device=tiles.device).to(dtype)
        shape, strides = (len(some), *of_places.shape), (of_places.numel(), *of_places.stride())
        flags = scratch.dense(of_places, shape, strides, dtype)
        torch.eq(of_places, own.view(-1, *[1] * of_places.dim()), out=flags)
        scores = tiles.reduce((flags,), SUM)[0].to(wide, copy=True).mul_(size + 1)
        if worth is None:
            scores += of_labels.T[some.start : some.stop, :, None]
        else:
            scores += tiles.reduce((flags * worth,), extreme_fold(0))[0]
        best = torch.maximum(best, scores.mT.amax(0).T)
    return best
