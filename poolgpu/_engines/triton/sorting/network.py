"""Small windows. A thread makes a few neighbouring results, and sorts what they share once."""

import functools
import math
import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.triton.axes import sliding_line
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number, constant
from poolgpu._engines.triton.frame import THREADS, Site, Tiles, given, unravel
from poolgpu._engines.triton.launch import planned
from poolgpu._engines.triton.sorting import merges, picks
from poolgpu._engines.triton.sorting.merges import Keys, Place
from poolgpu._ops.geometry.footprint import grid
from poolgpu._ops.geometry.window import Window, ceil_div
from poolgpu._ops.networks import MAX_TAPS
from poolgpu._ops.order import OrderStatistic

_MOST_TAPS = 100
"""In all of a thread's windows, or more would compile too slowly. Costly taps count double."""
_MOST_KEPT = 32
"""The 64-bit keys that fit in the registers beside their sorted copy."""


class _Plan(NamedTuple):
    taps: tuple[Place, ...]
    numbers: tuple[int, ...]
    """Each tap as a winner."""
    ranks: range
    """Those that a window may take, which depends on how many cells it holds."""
    is_full: bool
    """Whether every tap holds a cell."""
    axis: int
    """A thread makes `rows` results along it."""
    stride: int
    dilation: int
    rows: int = 1

    def places(self, row: int) -> list[Place]:
        """Names the cells of a thread's window, alike for all the windows that hold them."""
        at, start = self.axis, row * self.stride
        return [(start + tap[at] * self.dilation, *tap[:at], *tap[at + 1 :]) for tap in self.taps]


def _first_tap(picker: picks.Picker, plan: _Plan, window: Site, keys: Keys, key: Number) -> Number:
    """The first tap of `window` that holds `key`."""

    def read_again(step: Number, later: State) -> State:
        tap = len(keys) - 1 - step
        cell = picker.cell(window, unravel(tap, picker.kernel))
        return (tl.where(picks.key_of(cell) == key, tap, later[0]),)

    tap = constant(plan.numbers[-1], torch.int32)
    if key.dtype == torch.int64 and len(keys) > _MOST_KEPT:
        (tap,) = tl.loop(len(keys), (tap,), read_again)
    else:
        for number, other in zip(plan.numbers[-2::-1], keys[-2::-1], strict=True):
            tap = tl.where(other == key, number, tap)
    return tl.where(key == picks.absent_key(key.dtype), -1, tap)


def sorting_network(tiles: Tiles, picker: picks.Picker, plan: _Plan, row_count: Number) -> None:
    # Spare threads repeat the last item, which spares each load a test.
    item = tl.program_id().to(tiles.count.dtype) * tiles.shape[0] + tl.arange(tiles.shape, 0)
    site = tiles.site_of(tl.minimum(item, tiles.count - 1))._replace(is_item=True)
    sources: dict[Place, tuple[Site, Place]] = {}
    targets, each = [], 1 + picker.blends
    windows = [plan.places(row) for row in range(plan.rows)]
    for row, places in enumerate(windows):
        cells = list(site.cells)
        cells[plan.axis] = at = cells[plan.axis] * plan.rows + row
        targets.append(site._replace(cells=tuple(cells), is_real=row == 0 or at < row_count))
        sources |= {at: (targets[row], tap) for at, tap in zip(places, plan.taps, strict=True)}
    loaded = tl.apart(lambda: [picks.key_of(picker.cell(*source)) for source in sources.values()])
    keys, absent = dict(zip(sources, loaded, strict=True)), picks.absent_key(loaded[0].dtype)

    ones = {at: 1 if plan.is_full else (key != absent).to(torch.int32) for at, key in keys.items()}
    counts = map(sum, merges.shared(windows, ones, operator.add, 0))
    ranks, weights = zip(*map(picker.among, counts), strict=True)
    halves = merges.shared(windows, {at: [key] for at, key in keys.items()}, merges.merged, [])
    found = [
        (row, key)
        for row, (a, b) in enumerate(halves)
        for key in tl.apart(functools.partial(merges.at_rank, a, b, ranks[row], plan.ranks))[:each]
    ]

    def winners() -> State:
        own = [[keys[at] for at in places] for places in windows]
        return tuple([_first_tap(picker, plan, targets[row], own[row], key) for row, key in found])

    def read(_: State) -> State:
        pairs = zip(found, taps or winners(), strict=True)
        return tuple([picker.read(targets[row], tap) for (row, _), tap in pairs])

    taps = winners() if "lower" in site.views else ()
    # Only a zero or a NaN has bits that its key does not give.
    values = tuple([picks.value_of(key) for _, key in found])
    is_plain = functools.reduce(tl.minimum, map(abs, values)) > 0
    values = tl.when(picks.in_any(tl.not_(is_plain)), values, read)
    for row, target in enumerate(targets):
        own, target = (
            slice(row * each, (row + 1) * each),
            target._replace(is_item=item < tiles.count),
        )
        picker.write(target, values[own], taps[own], weights[row])


def takes(window: Window, dtype: torch.dtype, is_masked: bool) -> bool:
    """A mask doubles the loads, and only a box can be read again in a loop."""
    is_heavy = is_masked or (dtype == torch.float64 and not window.is_box)
    return window.taps <= (_MOST_KEPT if is_heavy else MAX_TAPS)


def _fewest_cells(window: Window) -> int:
    """A lower bound that hardly ever changes with the input's size."""
    if window.is_inside():
        return window.taps
    is_dense = all(a.stride == a.dilation == 1 and a.size >= a.kernel for a in window.axes)
    sides = [max(a.kernel - max(a.begin, a.end, 0), 0) for a in window.axes]
    return math.prod(sides) if is_dense and window.is_box else 0


@planned
def pool(op: OrderStatistic, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    window, results = op.window.trimmed(), op.new_results(x)
    is_tap = np.ones(window.kernel) if window.is_box else grid(window.footprint, window.kernel)
    fewest, most = _fewest_cells(window) if mask is None else 0, window.taps
    low, high = map(int, op.rank.among(np.array([fewest, most], float))[0])
    at = next((at for at, kernel in enumerate(window.kernel) if kernel > 1), 0)
    axis = window.axes[at]
    plan = _Plan(
        tuple(map(tuple, np.argwhere(is_tap).tolist())),
        tuple(np.flatnonzero(is_tap).tolist()),
        *(range(low, high + 1), fewest == most, at, axis.stride, axis.dilation),
    )
    if 2 * len(set(plan.places(0)) & set(plan.places(1))) > most:
        weight = 1 + (x.dtype == torch.float64) + (mask is not None or op.rank.blends)
        room = _MOST_TAPS // (most * weight)
        plan = plan._replace(rows=4 if room >= 4 else 2 if room >= 2 else 1)
    extents = [*window.outs[:at], ceil_div(axis.out, plan.rows), *window.outs[at + 1 :]]
    picker = picks.picker_for(op, x.dtype, True)
    if plan.rows > 1:  # A thread's last windows may not exist, so no tap is sure to hold a cell.
        line = replace(sliding_line(window, axis), inner_taps=range(0))
        picker = picker._replace(lines=(*picker.lines[:at], line, *picker.lines[at + 1 :]))
    frame = picks.frame_for(op, x, mask, results)
    frame.launch(sorting_network, extents, picker, plan, given(axis.out), shape=(THREADS,))
    return results
