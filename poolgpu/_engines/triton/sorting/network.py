"""Small windows, sorted in registers by Batcher's odd-even merges.

A thread makes a few neighbouring results, and sorts the cells that they share once. The code here
asks for whole merges: tracing drops the comparisons that repeat, and those that no rank needs.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import THREADS, Site, Tiles, given
from poolgpu._engines.triton.launch import planned
from poolgpu._engines.triton.sorting import picks
from poolgpu._ops.geometry.window import ceil_div
from poolgpu._ops.order import OrderStatistic

_REGISTERS = 100
"""The most that the keys of a thread's windows may fill, if they shared none."""

Keys = list[Number]
Place = tuple[int, ...]


class _Plan(NamedTuple):
    taps: tuple[tuple[int, Place], ...]
    """The number of each tap, and its coordinates."""
    ranks: range
    """Those that a window may take, which depends on how many cells it holds."""
    is_full: bool
    """Whether every tap holds a cell."""
    axis: int
    """A thread makes `rows` results along it."""
    rows: int
    stride: int
    dilation: int

    def place(self, row: int, tap: Place) -> Place:
        """Names a cell alike for all the windows of a thread."""
        along = row * self.stride + tap[self.axis] * self.dilation
        return along, *tap[: self.axis], *tap[self.axis + 1 :]


def _merged(a: Keys, b: Keys) -> Keys:
    if not (a and b):
        return a or b
    if len(a) == len(b) == 1:
        return [tl.minimum(*a, *b), tl.maximum(*a, *b)]
    (first, *even), odd = _merged(a[::2], b[::2]), _merged(a[1::2], b[1::2])
    pairs = [_merged(odd[at : at + 1], even[at : at + 1]) for at in range(max(len(odd), len(even)))]
    return [first, *itertools.chain(*pairs)]


def _sorted(places: Sequence[Place], keys: dict[Place, Number]) -> Keys:
    """Row by row, since other windows have the same rows."""
    if len(places) <= 1:
        return [keys[place] for place in places]
    rows = [list(row) for _, row in itertools.groupby(places, lambda place: place[0])]
    half = len(places) // 2 if len(rows) == 1 else sum(map(len, rows[: len(rows) // 2]))
    return _merged(_sorted(places[:half], keys), _sorted(places[half:], keys))


def _shared(
    windows: list[set[Place]], keys: dict[Place, Number], before: Keys
) -> Iterator[tuple[Keys, Keys]]:
    """For each window, the sorted keys that it shares with a neighbour, and the rest of them."""
    common = set.intersection(*windows)
    own = _sorted(sorted(common), keys)
    if len(windows) == 1:
        yield before, own
        return
    rests, half = [window - common for window in windows], len(windows) // 2
    for some in (rests[:half], rests[half:]):
        yield from _shared(some, keys, _merged(before, own))


def _at_rank(a: Keys, b: Keys, rank: Number, ranks: range) -> Keys:
    """What a merge would put at `rank` and after it. That takes only a short stretch of `a`."""
    if not a:
        a, b = b, []
    first, last = picks.nan_key(a[0].dtype), picks.absent_key(a[0].dtype)
    stretch = ([first] * len(b) + a + [last] * (len(b) + 1))[ranks.start : ranks.stop + len(b) + 1]
    for bit in reversed(range((len(ranks) - 1).bit_length())):
        is_set, moved = (rank - ranks.start) & 1 << bit != 0, stretch[1 << bit :]
        stretch[: len(moved)] = tl.either(is_set, moved, stretch[: len(moved)])
    # Of all ways to take so many keys from the fronts of both, the right one ends with the least.
    return [
        functools.reduce(tl.minimum, map(tl.maximum, stretch[at:], b[::-1]), stretch[at + len(b)])
        for at in (0, 1)
    ]


def sorting_network(tiles: Tiles, picker: picks.Picker, plan: _Plan, row_count: Number) -> None:
    first, axis, keys, kept = tiles.site(), plan.axis, {}, {}
    targets: list[Site] = []
    for row in range(plan.rows):
        at = first.cells[axis] * plan.rows + row
        cells = (*first.cells[:axis], at, *first.cells[axis + 1 :])
        targets.append(first._replace(cells=cells, is_real=row == 0 or at < row_count))
        for _, tap in plan.taps:
            cell, place = picker.cell(targets[row], tap), plan.place(row, tap)
            keys[place], kept[place] = picks.key_of(cell), cell.is_kept()
    windows = [[plan.place(row, tap) for _, tap in plan.taps] for row in range(plan.rows)]
    halves, made = _shared(list(map(set, windows)), keys, []), []
    common = sorted(set.intersection(*map(set, windows)))
    for target, places, (a, b) in zip(targets, windows, halves, strict=True):
        in_order = common + [place for place in places if place not in common]
        count = len(places) if plan.is_full else sum(kept[at].to(torch.int32) for at in in_order)
        rank, weight = picker.among(count)
        least, taps = functools.reduce(tl.minimum, a[:1] + b[:1]), []
        for key in _at_rank(a, b, rank, plan.ranks)[: 1 + picker.blends]:
            key, tap = tl.where(least == picks.nan_key(key.dtype), least, key), plan.taps[-1][0]
            for (number, _), place in reversed([*zip(plan.taps, places, strict=True)][:-1]):
                tap = tl.where(keys[place] == key, number, tap)
            taps.append(tl.where(count > 0, tap, -1))
        made.append(picker.results(target, taps, weight))
    for target, results in zip(targets, made, strict=True):  # No load has to wait behind a store.
        picker.write(target, results)


@planned
def pool(op: OrderStatistic, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    window, results = op.window.trimmed(), op.new_results(x)
    taps = tuple(enumerate(itertools.product(*map(range, window.kernel))))
    if window.footprint is not None:
        taps = tuple([each for each in taps if window.footprint[each[0]] == "1"])
    is_full = mask is None and window.is_inside()
    low, high = op.rank.among(np.array([len(taps) * is_full, len(taps)], float))[0].tolist()
    at, axis = next(
        (each for each in enumerate(window.axes) if each[1].kernel > 1), (0, window.axes[0])
    )
    plan = _Plan(taps, range(int(low), int(high) + 1), is_full, at, 1, axis.stride, axis.dilation)
    own, next_ = ({plan.place(row, tap) for _, tap in taps} for row in (0, 1))
    if 2 * len(own & next_) > len(taps):
        registers = len(taps) * picks.key_dtype(x.dtype).itemsize // 4
        plan = plan._replace(
            rows=max(n for n in (1, 2, 4) if n == 1 or n * registers <= _REGISTERS)
        )
    extents = [*window.outs[:at], ceil_div(axis.out, plan.rows), *window.outs[at + 1 :]]
    arguments = picks.picker_for(op, x.dtype, True), plan, given(axis.out)
    frame = picks.frame_for(op, x, mask, results)
    frame.launch(sorting_network, extents, *arguments, shape=(THREADS,))
    return results
