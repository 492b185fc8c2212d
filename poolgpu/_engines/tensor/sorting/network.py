"""Small windows on a CPU: a sorting network, whose every wire is one tap of all the windows."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch, winners
from poolgpu._engines.tensor.sorting.picks import Pick, ranks_for, results_of, sort_keys
from poolgpu._engines.tensor.strategy import HOST, strategy_of
from poolgpu._engines.tensor.sums import count
from poolgpu._engines.tensor.tensors import keep, look_up
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.folds import Taps, tap_of
from poolgpu._engines.tensor.traversal.sweep import Sweep, sweep_for
from poolgpu._engines.tensor.winners.keys import values_of
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.networks import selection_network
from poolgpu._ops.order import MODE, OrderStatistic, winner_dtype
from poolgpu._ops.tensors import bits_dtype

_MOST_BYTES = 200
"""Of a window's keys. Beyond this, tiles are quicker."""
_MOST_TAPS = 81
_WINDOWS_PER_TAP = 200
"""With fewer windows, the network's many ops take longer than their work."""


def is_small(window: Window, planes: int, dtype: torch.dtype) -> bool:
    window = window.trimmed()
    taps, windows = window.taps, planes * math.prod(window.outs)
    fits = 1 < taps <= min(_MOST_TAPS, _MOST_BYTES // dtype.itemsize) and window.cells < 128
    return fits and windows >= _WINDOWS_PER_TAP * taps


def sweep_of(op: OrderStatistic, x: Tensor) -> Sweep | None:
    """The chunks for a call that should take a network."""
    window, planes = op.window.trimmed(), math.prod(x.shape[: -len(op.window.axes)])
    if not (strategy_of(x).has_cheap_ops and is_small(op.window, planes, x.dtype)):
        return None
    covers = window.taps // math.prod(axis.stride for axis in window.axes)
    cell_bytes = x.element_size() * (1 + (covers > 1) + covers // 5)
    sweep = sweep_for(op.window, x, cell_bytes, is_padded=True)
    return sweep if sweep.holds_all_taps else None


class _Program(NamedTuple):
    """A network as `(op, source, source, target)` steps. Registers are the taps, then `rows`."""

    steps: list[tuple[Callable[..., Tensor], int, int, int]]
    rows: int
    row_of_rank: Tensor


@functools.lru_cache(maxsize=64)
def _program(taps: int, ranks: range) -> _Program:
    needed, halves = set(ranks), []
    for low, high in reversed(selection_network(taps, ranks)):
        halves.append((low, high, low in needed, high in needed))
        needed |= {low, high}
    held, free, steps = list(range(taps)), list(range(2 * taps, taps - 1, -1)), []
    for low, high, wants_least, wants_most in reversed(halves):
        given = held[low], held[high]
        wanted = [(low, torch.minimum)] * wants_least + [(high, torch.maximum)] * wants_most
        for wire, combine in wanted:
            if wire == high or not wants_most:  # The last op on these two may overwrite either.
                free += [each for each in given if each >= taps]
            held[wire] = free.pop()
            steps.append((combine, *given, held[wire]))
    rows = [held[rank] - taps if rank in ranks else 0 for rank in range(taps)]
    written = max(step[-1] for step in steps) - taps + 1
    return _Program(steps, written, torch.tensor(rows, device=HOST))


def _by_tap(padded: Tensor, window: Window, chunk: Chunk) -> dict[int, Tensor]:
    """A view of each tap that counts, by its number."""
    lines = [
        Taps(len(some), axis.kernel, axis.stride, axis.dilation)
        for axis, some in zip(window.axes, chunk.outs, strict=True)
    ]
    taps = enumerate(itertools.product(*map(range, window.kernel)))
    return {
        number: tap_of(padded, lines, tap)
        for number, tap in taps
        if window.footprint is None or window.footprint[number] == "1"
    }


def pool(
    op: OrderStatistic, sweep: Sweep, chunk: Chunk, x: Tensor, mask: Tensor | None
) -> list[Tensor]:
    """The results of a chunk."""
    window, patch = sweep.window, sweep.patch(*chunk, sweep.terms)
    cells, kept = patch.cells(x, window.padding_value), patch.kept(mask)
    keys, is_nan, is_exact = sort_keys(cells, op, kept, torch.int8, torch.int16, torch.int32)
    del cells  # With a padding mode, they are a copy.
    limits, counts = torch.iinfo(keys.dtype), None
    taps = _by_tap(patch.padded(keys, limits.max, keys.dtype), window, chunk)
    if kept is not None or patch.real != patch.ranges:
        counts = count(op.window, mask, chunk, torch.int32, x.device)

    last = int(op.rank.among(np.float64(len(taps)))[0])
    wanted = slice(last if counts is None and is_nan is None else 0, last + 1 + op.rank.blends)
    program = _program(len(taps), range(len(taps))[slice(None) if op.reducer is MODE else wanted])
    outs = [len(each) for each in chunk.outs]
    rows = scratch.as_result(keys.expand(program.rows, *keys.shape), window, outs, keys.dtype)
    registers = [*taps.values(), *rows]
    for combine, a, b, into in program.steps:
        combine(registers[a], registers[b], out=registers[into])

    has_nan = None if is_nan is None else rows[program.row_of_rank[0]] == limits.min
    if op.reducer is MODE:
        ranks = _most_frequent([rows[row] for row in program.row_of_rank.tolist()], counts)
        ranks, weight = (ranks if has_nan is None else ranks * ~has_nan).long()[None], None
    else:
        sizes = torch.tensor(len(taps), device=HOST) if counts is None else counts
        ranks, weight = ranks_for(op, sizes, len(taps), has_nan, x.dtype)

    presence = None
    if counts is not None and op.keeps_winners and not x.is_floating_point():
        ones = torch.ones_like(keys) if kept is None else kept.expand(keys.shape)
        presence = _by_tap(patch.padded(ones, 0, keys.dtype), window, chunk)

    def picked(rank: Tensor) -> Pick:
        row = look_up(program.row_of_rank, rank.contiguous())
        key = rows[int(row)] if row.numel() == 1 else rows.gather(0, row.expand_as(rows[:1]))[0]
        if is_exact:
            values = values_of(key.to(bits_dtype(x.dtype)), op.reducer, x.dtype)
            return values, _first_equal(taps, presence, key) if op.keeps_winners else None
        tap = _first_equal(taps, presence, key).to(winner_dtype(op.window))
        tap = keep(tap, found, winners.none_of(tap.dtype))
        values = winners.cells_at(x, tap, sweep, chunk, window.padding_value)
        return values, tap if op.keeps_winners else None

    found = None if counts is None else counts > 0
    return results_of(op, [picked(rank) for rank in ranks], weight, found, is_exact)


def _first_equal(
    taps: dict[int, Tensor], presence: dict[int, Tensor] | None, key: Tensor
) -> Tensor:
    """The number of each window's first tap that holds its `key`, and that is present."""
    end, best, holds = max(taps) + 1, torch.zeros_like(key), torch.empty_like(key)
    for number, tap in taps.items():
        torch.eq(tap, key, out=holds).mul_(end - number)
        torch.maximum(best, holds if presence is None else holds.mul_(presence[number]), out=best)
    return end - best


def _most_frequent(ordered: list[Tensor], counts: Tensor | None) -> Tensor:
    """The rank at which the first of the longest runs of equal keys ends."""
    length, longest, rank, flags = (torch.zeros_like(ordered[0]) for _ in range(4))
    cells = None if counts is None else torch.empty_like(flags).copy_(counts)
    for at, (before, row) in enumerate(itertools.pairwise(ordered), 1):
        length.add_(1).mul_(torch.eq(before, row, out=flags))
        if cells is not None:
            length *= torch.gt(cells, at, out=flags)
        torch.maximum(rank, torch.gt(length, longest, out=flags).mul_(at), out=rank)
        torch.maximum(longest, length, out=longest)
    return rank
