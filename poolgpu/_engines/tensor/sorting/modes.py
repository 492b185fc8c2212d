"""Finds each window's most frequent value among a tile's sorted cells."""

import torch
from torch import Tensor

from poolgpu._engines.tensor.sorting import halving
from poolgpu._engines.tensor.sorting.plans import STEPS, summing_time
from poolgpu._engines.tensor.sorting.tiles import Tiles, narrowest
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._engines.tensor.traversal.folds import extreme_fold

_FEW_LABELS = 32
"""So few are always quickest to count one by one."""
_SCORED_WINDOW = 2.5
"""The nanoseconds in which a CPU scores one label in one window."""


def most_frequent(tiles: Tiles, finds_first: bool, room: int) -> tuple[Tensor, bool]:
    """The index of a cell that holds the mode, as `(1, tiles, windows)`.

    It also tells whether that is sure to be the window's first such cell, which `finds_first` asks
    for. If it is not, no cell of the window that holds the mode has a lower index.
    """
    size, firsts, is_first = tiles.size, tiles.firsts(), True
    counting = torch.arange(size, device=tiles.device)
    repeats = counting - firsts
    if tiles.real is not None:
        repeats *= counting < tiles.real
    if tiles.windows == 1:
        least, index = counting[:1], firsts.gather(-1, repeats.argmax(-1, keepdim=True))
    else:
        # A cell's *worth* falls as its index grows, so a maximum finds a window's least cell.
        worth = tiles.spread(size - tiles.indices, narrowest(size))
        least = size - tiles.reduce(worth, extreme_fold(0)).long()
        best = _by_counting(tiles, repeats, worth if finds_first else None, least, room)
        is_first = finds_first and best is not None
        best = _by_halving(tiles, firsts, room) if best is None else best
        index = size - best.long() % (size + 1)
    if tiles.nans is not None:
        index = torch.where(least < tiles.nans, least, index)
    return index[None], is_first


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
    tiles: Tiles, repeats: Tensor, worth: Tensor | None, least: Tensor, room: int
) -> Tensor | None:
    """Counts each value that a tile repeats, unless there are too many.

    Those values have labels from 1 up. In a window where none repeats, the `least` cell wins.
    """
    size, taps, wide = tiles.size, tiles.taps, _score_dtype(tiles)
    is_first = (repeats == 1).roll(-1, -1)
    labels = is_first.cumsum(-1) * (is_first | (repeats > 0))
    most = min(size // 2, 256 ** tiles.keys.element_size())
    count = int(labels.amax()) if strategy_of(labels).reads_values else most
    if not _is_counting_quicker(tiles, count):
        return None
    dtype = narrowest(max(taps, count))
    of_places = tiles.spread(labels.gather(-1, tiles.indices.long()), dtype)
    worths = (size - torch.arange(size, device=tiles.device)).to(wide).expand(labels.shape)
    of_labels = worths.new_zeros(len(labels), count + 1).scatter_(-1, labels * is_first, worths)
    best = (2 * size + 1 - least).to(wide)
    step = max(room // STEPS // (4 * labels.numel()), 1)
    for some in chunks.pieces(range(1, count + 1), step) if count else []:
        flags = tiles.compared(of_places, torch.eq, some)
        scores = tiles.reduce(flags).to(wide, copy=True).mul_(size + 1)
        if worth is None:
            scores += of_labels.T[some.start : some.stop, :, None]
        else:
            scores += tiles.reduce(flags * worth, extreme_fold(0))
        best = torch.maximum(best, scores.mT.amax(0).T)
    return best
