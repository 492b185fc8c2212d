"""Adds each window's value to its winner's cell, where a cell lies in too many windows to ask each.

The windows are put in a line in which those of one cell form a *run*. Along one axis of a max they
are so already, since a winner never moves back. Other winners are sorted. A scan then adds up each
run, and one thread stores it.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.triton import axes
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number, constant
from poolgpu._engines.triton.divisors import Divisor
from poolgpu._engines.triton.frame import WIDE, Divider, Frame, Site, Tiles, divider, given, unravel
from poolgpu._engines.triton.reducers.sums import CellSum, read_winner
from poolgpu._engines.triton.tables import fill_all
from poolgpu._engines.triton.traversals import plan
from poolgpu._engines.triton.traversals.passes import same_axis
from poolgpu._ops.geometry.window import Window, ceil_div
from poolgpu._ops.tensors import new_result, working_dtype

Entry = Callable[[Number, Number], State]
"""From a place in the line and whether it exists, gives a key, a value and what else is to be kept.

The key is twice the winner's cell. Where there is no winner it is odd, and less than any later key.
"""


def _joined(a: State, b: State) -> State:
    """Keeps the later run."""
    value = tl.where(a[0] >= b[0], a[1], 0) + tl.where(b[0] >= a[0], b[1], 0)
    return tl.maximum(a[0], b[0]), value, *tl.either(a[0] > b[0], a[2:], b[2:])


def _add_runs(
    tiles: Tiles, entry: Entry, write: Callable[[State, Number], None], part: Number, line: Any
) -> None:
    """A run is stored by the entry after it. A `part` of the line reads a halo before its own."""
    (count, halo, owned, turns), shape, along = line, tiles.shape, 1 - tiles.axis

    def at(place: Number) -> State:
        key, *others = entry(place, tl.is_index(place, count))
        last = torch.iinfo(key.dtype).max
        return tl.where(place < 0, -1, tl.where(place < count, key, last)), *others

    def turn(number: Number, earlier: State) -> State:
        step = number * shape[along] + tl.arange(shape, along)
        place = part * owned + step
        before = at(place - 1)
        run = _joined(earlier, tl.scan(before, shape, along, _joined))
        is_own = ((part == 0) | (step >= halo)) & (step < halo + owned)
        write(run, is_own & (at(place)[0] > run[0]) & (run[0] & 1 == 0))
        return _joined(earlier, tl.reduce(before, shape, along, _joined))

    key, *others = at(part)
    tl.loop(turns, (constant(-1, key.dtype), *[constant(0, each.dtype) for each in others]), turn)


def _parts(count: int, halo: int, length: int) -> tuple[int, tuple]:
    """The parts of a line of `count` entries, and what `_add_runs` needs to know of them."""
    halo = min(halo, count)
    turns = ceil_div(min(max(3 * halo, 8 * length), count + 1), length)
    owned = turns * length - halo
    return max(ceil_div(count + 1 - halo, owned), 1), tuple(map(given, (count, halo, owned, turns)))


def runs_along(
    tiles: Tiles, own: axes.Sliding, axis: int, tap_stride: int, phases: int, line: tuple
) -> None:
    """Windows that lie `phases` apart have the same dilated cells to choose from."""
    site = tiles.site()
    part, phase = Divider(phases).split(site.cells[axis])

    def moved(cell: Number, is_real: Number) -> Any:
        cells = *site.cells[:axis], cell, *site.cells[axis + 1 :]
        return site._replace(cells=cells, is_real=is_real)

    def entry(place: Number, exists: Number) -> State:
        window = place * phases + phase
        source = moved(window, exists & (window < own.out))
        winner = read_winner(source)
        has_won = source.is_real & (winner >= 0)
        tap, rest = Divider(tap_stride).split(winner)
        key = window * own.stride * 2 + tl.where(has_won, tap * own.dilation * 2, -1)
        value = source._replace(is_real=has_won).read("x")
        return (key, value) if tap_stride == 1 else (key, value, rest)

    def write(run: State, is_done: Number) -> None:
        cell = (run[0] >> 1) - own.begin
        target = moved(cell, is_done & tl.is_index(cell, own.size))
        target.write("result", run[1])
        if "next" in site.views:
            target.write("next", run[2] if run[2:] else 0)

    _add_runs(tiles, entry, write, part, line)


def _into_cells(window: Window, result: Tensor, add: Callable[[Window, Tensor], None]) -> None:
    """`add` fills a tensor for windows that repeat no cell."""
    if window.padding_mode not in axes.REPEATING:
        add(window, result)
        return
    dtype, plain = working_dtype(result.dtype), window.over_padded()
    padded = new_result(result, window, plain.sizes, dtype)
    add(plain, padded)
    plan.fold(CellSum(dtype, Divisor(dtype)), window, padded, result)


def add_advancing(window: Window, x: Tensor, winners: Tensor, result: Tensor) -> None:
    """Takes the first axis first. What is left of each winner goes with its value to the next."""

    def add(window: Window, result: Tensor) -> None:
        rank, steps = len(window.axes), []
        active = [at for at, a in enumerate(window.axes) if a != same_axis(a.size)]
        for at in active[:-1]:
            sizes = *window.sizes[: at + 1], *window.outs[at + 1 :]
            dtypes = {"result": working_dtype(x.dtype), "next": winners.dtype}
            steps.append({key: new_result(x, window, sizes, kind) for key, kind in dtypes.items()})
        fill_all((result, 0), *[(step["next"], -1) for step in steps])
        sources = {"x": x, "winners": winners}
        for at, targets in zip(active, [*steps, {"result": result}], strict=True):
            axis = window.axes[at]
            frame = Frame(
                sources | targets, rank, window.channels_last, 1, 2 * axes.reach_of(window)
            )
            is_across = at < rank - 1 or frame.is_across
            phases = axis.dilation // math.gcd(axis.stride, axis.dilation)
            halo, length = ceil_div(axis.span, axis.stride * phases), 4 if is_across else 32
            phases = min(phases, axis.out)
            parts, line = _parts(ceil_div(axis.out, phases), halo, length)
            extents = *window.sizes[:at], parts * phases, *window.outs[at + 1 :]
            own, tap_stride = axes.sliding_line(window, axis), math.prod(window.kernel[at + 1 :])
            shape = (length, 128) if is_across else (8, length)
            arguments = own, at, tap_stride, phases, line
            frame.launch(runs_along, extents, *arguments, shape=shape, axis=int(is_across))
            sources = {"x": targets["result"], "winners": targets.get("next", winners)}

    _into_cells(window, result, add)


def won_cell(window: Site, lines: tuple[axes.Line, ...], kernel: tuple[Divider, ...]) -> Site:
    """It is not real for no winner, nor in constant padding."""
    winner = read_winner(window)
    pairs = zip(lines, window.cells, unravel(tl.maximum(winner, 0), kernel), strict=True)
    cell = axes.reached(window, [line.walk(at)(tap) for line, at, tap in pairs])
    is_real = (winner >= 0) & cell.is_real & tl.not_(cell.is_padding)
    return cell._replace(is_real=is_real, is_padding=False)


def winner_keys(tiles: Tiles, lines: tuple[axes.Line, ...], kernel: tuple[Divider, ...]) -> None:
    site = tiles.site()
    cell = won_cell(site, lines, kernel)
    site.write("keys", tl.where(cell.is_real, cell.offset("result") * 2, -1))
    site.write("values", site.read("x"))


def sorted_runs(
    tiles: Tiles,
    keys: tl.Pointer,
    order: tl.Pointer,
    values: tl.Pointer,
    result: tl.Pointer,
    line: tuple,
) -> None:
    site = tiles.site()

    def entry(place: Number, exists: Number) -> State:
        exists = exists & site.is_item
        return tl.load(keys, place, exists), tl.load(values, tl.load(order, place, exists), exists)

    def write(run: State, is_done: Number) -> None:
        tl.store(result, run[0] >> 1, run[1], is_done & site.is_item)

    _add_runs(tiles, entry, write, site.cells[0], line)


def add_sorted(window: Window, x: Tensor, winners: Tensor, result: Tensor) -> None:
    """The sort is stable, which fixes the order of each sum."""

    def add(window: Window, result: Tensor) -> None:
        reach = max(2 * result.numel(), axes.reach_of(window))
        keys = new_result(x, window, window.outs, torch.int64 if reach >= WIDE else torch.int32)
        values = torch.empty_like(keys, dtype=x.dtype)
        tensors = {"x": x, "winners": winners, "keys": keys, "values": values, "result": result}
        lines = tuple([axes.sliding_line(window, axis) for axis in window.axes])
        frame = Frame(tensors, len(lines), window.channels_last, 1, reach)
        frame.launch(winner_keys, window.outs, lines, tuple(map(divider, window.kernel[1:])))
        keys, order = keys.as_strided([keys.numel()], [1]).sort(stable=True)
        fill_all((result, 0))
        parts, line = _parts(len(keys), window.taps, 32)
        frame = Frame({"keys": keys}, 1, False, 1, 4 * len(keys))
        frame.launch(sorted_runs, [parts], keys, order, values, result, line, shape=(8, 32))

    _into_cells(window, result, add)
