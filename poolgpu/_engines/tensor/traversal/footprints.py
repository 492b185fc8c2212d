"""Reduces windows that have a footprint, at a cost that follows its runs and not its area.

The runs of one length are the same sliding window at different offsets, so that is made once, and
from the next shorter one.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from poolgpu._engines.tensor.tensors import Ranges
from poolgpu._engines.tensor.traversal.folds import Fold, State, Taps, slide
from poolgpu._ops.geometry import footprint
from poolgpu._ops.geometry.window import Window

_CHAIN = 32
"""The most states that are combined one after another, which bounds a sum's error."""


class Box(NamedTuple):
    """Equal runs in `height` neighbouring rows, counted along the axis before the runs'."""

    length: int
    height: int
    first: tuple[int, ...]


@functools.lru_cache(maxsize=64)
def _boxes(window: Window, terms: Ranges, is_mirrored: bool) -> tuple[int, list[Box]]:
    """The axis of the runs, and the boxes that make up these `terms`, shortest first."""
    taps = footprint.grid(window.footprint, window.kernel)
    taps = np.flip(taps) if is_mirrored else taps
    along, runs = footprint.runs(taps[tuple([slice(each.start, each.stop) for each in terms])])
    boxes: dict[footprint.Run, Box] = {}  # by their last runs
    for run in runs:
        above = tuple([place - (at == along - 1) for at, place in enumerate(run.first)])
        box = boxes.pop(run._replace(first=above), Box(run.length, 0, run.first))
        boxes[run] = box._replace(height=box.height + 1)
    return along, sorted(boxes.values())


def reduce(
    state: State, fold: Fold, window: Window, taps: Sequence[Taps], terms: Ranges, is_mirrored: bool
) -> State:
    """The state of these `terms` of each window. `state` holds all that the axes' `taps` reach."""
    along, boxes = _boxes(window, terms, is_mirrored)
    if boxes:
        return _combined(_box_states(state, fold, along - len(taps), boxes, taps), len(boxes), fold)
    sizes = (*state[0].shape[: -len(taps)], *[each.out for each in taps])
    return tuple([x.new_full(sizes, value) for x, value in zip(state, fold.identity, strict=True)])


def _combined(states: Iterator[State], count: int, fold: Fold) -> State:
    """The next `count` of the `states`, which may be views and are left as they are."""
    if count > _CHAIN:
        first = _combined(states, count // 2, fold)
        return fold.pair(first, _combined(states, count - count // 2, fold), None)
    total, out = next(states), None
    for _ in range(count - 1):
        total = out = fold.pair(total, next(states), out)
    return total


def _box_states(
    state: State, fold: Fold, dim: int, boxes: list[Box], taps: Sequence[Taps]
) -> Iterator[State]:
    size, step = state[0].shape[dim], taps[dim].dilation
    # Entry `i` of a table is the run that starts at cell `i`.
    table, length, short = state, 1, {1: state}

    def cut(of: State, first: int, length: int) -> State:
        """The entries of a table that lie `first` taps into each run of `length`."""
        return tuple([x.narrow(dim, first * step, size - (length - 1) * step) for x in of])

    for wanted, height, corner in boxes:
        while length < wanted:
            more = min(length, wanted - length)
            if fold.is_idempotent or more == length:
                rest = cut(table, more, length + more)
            else:
                if more not in short:
                    runs = Taps(size - (more - 1) * step, more, 1, step)
                    short = {1: state, more: slide(state, fold, dim, runs)}
                rest = cut(short[more], length, length + more)
            table, length = fold.pair(cut(table, 0, length + more), rest, None), length + more
        found = table
        for at in range(-1, -len(taps) - 1, -1):
            line = taps[at]._replace(first=taps[at].first + corner[at] * taps[at].dilation)
            if at != dim - 1 or height == 1:
                found = tuple([line.tap(x, at, 0) for x in found])
            else:
                rows = line._replace(kernel=height)
        yield slide(found, fold, dim - 1, rows) if height > 1 else found
