"""Finds each window's most frequent value among a tile's sorted cells."""

import torch
from torch import Tensor

from poolgpu._torch import chunks, scratch
from poolgpu._torch.folds import extreme_fold
from poolgpu._torch.sorting.plans import STEPS
from poolgpu._torch.sorting.tiles import SUM, Tiles, narrowest


def most_frequent(tiles: Tiles, finds_first: bool, room: int) -> Tensor:
    """The index of a cell that holds the mode: the window's first, if it `finds_first`."""
    size, firsts = tiles.size, tiles.firsts()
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
        index = _most_repeated(tiles, repeats, worth if finds_first else None, least, room)
    return index if tiles.nans is None else torch.where(least < tiles.nans, least, index)


def _most_repeated(
    tiles: Tiles, repeats: Tensor, worth: Tensor | None, least: Tensor, room: int
) -> Tensor:
    """Counts each value that a tile repeats. Where none repeats, the `least` cell is the mode."""
    size, taps = tiles.size, tiles.taps
    # Each such value gets a label, from 1 up. Other cells get 0.
    is_first = (repeats == 1).roll(-1, -1)
    labels = is_first.cumsum(-1) * (is_first | (repeats > 0))
    count = (
        int(labels.amax()) if labels.is_cpu else min(size // 2, 256 ** tiles.keys.element_size())
    )
    dtype = narrowest(max(taps, count))
    of_places = tiles.spread(labels.gather(-1, tiles.indices.long()), dtype)
    # A score is a window's count of a value above the worth of a cell that holds it.
    wide = torch.int32 if (taps + 1) * (size + 1) < 2**31 else torch.int64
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
    return size - best.long() % (size + 1)
