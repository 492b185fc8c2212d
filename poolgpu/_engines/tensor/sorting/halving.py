"""Finds the mode of each window of a tile, at a cost that does not depend on the tile's values.

A *block* is a box of neighbouring windows. Its *core* is the cells that all of them hold, and its
*fringe* those that only some hold. A block knows the best score of any value in its core, and for
each cell of its fringe the score of that cell's value in the core. Halving a block moves some cells
from the fringe to the core, and drops others. A block of one window has no fringe.

Along one axis, a window so costs the logarithm of its length, and in a plane it costs its side.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.tensor.sorting.tiles import Tiles
from poolgpu._engines.tensor.tensors import resized
from poolgpu._ops.geometry import footprint
from poolgpu._ops.geometry.tiles import Lines
from poolgpu._ops.geometry.window import ceil_div
from poolgpu._platform.devices import sent

_ENTRY_BYTES = 128
"""For each cell of the fringes that are halved at a time, with those of the larger blocks."""


class _Level(NamedTuple):
    """Blocks of so many `windows` along each axis. Two along `axis` make a block a level up."""

    axis: int
    windows: tuple[int, ...]
    core: int
    fringe: int


_Halving = tuple[_Level, Tensor, Tensor]
"""A level, and a row for each half: the positions in the fringe of the block to halve that go to
the half's core, and those that go to its fringe."""


def _holders(
    lines: Lines, window: Any, zeros: Callable[[list[int]], Any]
) -> Iterator[tuple[int, tuple[int, ...], Any]]:
    """Doubles a block from one `window` until it covers the tile, in numpy or in torch.

    Gives the axis that is doubled next, the block, and how many of its windows hold each cell.
    """
    block, holders = [1] * len(lines), window
    while short := [at for at, line in enumerate(lines) if block[at] < line.windows]:
        axis = min(short, key=lambda at: block[at] * lines[at].step / lines[at].kernel)
        yield axis, tuple(block), holders
        shape, shift = list(holders.shape), block[axis] * lines[axis].step
        shape[axis] += shift
        halves, holders = holders, zeros(shape)
        holders[(slice(None),) * axis + (slice(None, -shift),)] = halves
        holders[(slice(None),) * axis + (slice(shift, None),)] += halves
        block[axis] *= 2


@functools.lru_cache(maxsize=64)
def _levels(lines: Lines, text: str | None) -> list[_Level]:
    """From single windows up. `text` is the footprint, if there is one."""
    kernel, levels = tuple([line.kernel for line in lines]), []
    window = np.ones(kernel, bool) if text is None else footprint.grid(text, kernel)
    zeros = functools.partial(np.zeros, dtype=np.int32)
    for axis, block, holders in _holders(lines, window, zeros):
        core = np.count_nonzero(holders == math.prod(block))
        levels.append(_Level(axis, block, int(core), int(np.count_nonzero(holders) - core)))
    return levels


def nanoseconds(tiles: Tiles) -> float:
    """About how long a CPU takes over one tile."""
    time, before = 0.0, tiles.size
    for level in reversed(_levels(tiles.lines, tiles.window.footprint)):
        blocks = math.prod(map(ceil_div, [line.windows for line in tiles.lines], level.windows))
        time += blocks * (2 * before + 4 * level.fringe + 40)
        before = level.fringe
    return time


def _halvings(tiles: Tiles) -> list[_Halving]:
    """From the whole tile down. The fringe of that is all of its places, and it has no core."""
    lines, text, device = tiles.lines, tiles.window.footprint, tiles.device
    kernel, levels = tuple([line.kernel for line in lines]), _levels(lines, text)
    zeros = functools.partial(torch.zeros, dtype=torch.int32, device=device)
    grid = None if text is None else footprint.grid(text, kernel)
    window = zeros(kernel) + 1 if grid is None else sent(grid, device)
    holders = [each for _, _, each in _holders(lines, window, zeros)]

    # `positions` has each cell's position in the fringe of the block to halve, or else -1.
    # Blocks may reach past the tile. Only windows that do not exist hold the cells there.
    extents = [line.extent for line in lines]
    shape, top = list(holders[-1].shape), levels[-1]
    shape[top.axis] += top.windows[top.axis] * lines[top.axis].step
    positions = zeros(shape)
    positions[tuple(map(slice, extents))] = torch.arange(tiles.size, device=device).view(extents)
    halvings, core = [], 0
    for level in reversed(levels):
        held, dim = holders.pop(), level.axis
        is_core = held == math.prod(level.windows)
        is_fringe = (held > 0) & ~is_core
        to_core, to_fringe = [], []
        for shift in 0, level.windows[dim] * lines[dim].step:
            own = positions.narrow(dim, shift, held.shape[dim])
            to_core.append(_picked(own, is_core & (own >= 0), level.core - core))
            to_fringe.append(_picked(own, is_fringe, level.fringe))
        halvings.append((level, torch.stack(to_core), torch.stack(to_fringe)))
        positions = is_fringe.flatten().cumsum(0).view(held.shape).mul_(is_fringe).sub_(1)
        core = level.core
    return halvings


def _picked(values: Tensor, flags: Tensor, count: int) -> Tensor:
    """`values[flags]` in int64. Knowing their `count` spares a read on the host."""
    numbers = torch.arange(1, count + 1, device=values.device)
    return values.flatten()[torch.searchsorted(flags.flatten().cumsum(0), numbers)].long()


def best_scores(tiles: Tiles, labels: Tensor, scores: Tensor, unit: int, room: int) -> Tensor:
    """The highest score in each window, as `(tiles, windows)`.

    The cell at each place has one of the `labels`, and adds `unit` to that label's initial score.
    """

    def descend(
        halvings: Sequence[_Halving], sizes: list[int], labels: Tensor, scores: Tensor, best: Tensor
    ) -> Tensor:
        """The tensors have an entry for each block, and those cover so many tiles and windows."""
        if not halvings:
            return best
        level, blocks = halvings[0][0], best.shape
        if scores.numel() * _ENTRY_BYTES <= room or best.numel() == 1:
            halves = _halved(halvings[0], labels, scores, best, unit)
            dim = level.axis + 1
            count = ceil_div(sizes[dim], level.windows[level.axis])
            state = [x.flatten(dim, dim + 1).narrow(dim, 0, count) for x in halves]
            return descend(halvings[1:], sizes, *state)
        dim = blocks.index(max(blocks))
        first = blocks[dim] // 2
        covered = first * (1, *level.windows)[dim] * (2 if dim == level.axis + 1 else 1)
        states = zip(*[x.tensor_split([first], dim) for x in (labels, scores, best)], strict=True)
        pairs = zip((covered, sizes[dim] - covered), states, strict=True)
        parts = [descend(halvings, resized(sizes, dim, size), *state) for size, state in pairs]
        return torch.cat(parts, dim)

    shape = len(labels), *[1] * len(tiles.lines), -1
    sizes, scores = [len(labels), *[line.windows for line in tiles.lines]], scores.view(shape)
    return descend(_halvings(tiles), sizes, labels.view(shape), scores, scores.amax(-1)).flatten(1)


def _halved(
    halving: _Halving, labels: Tensor, scores: Tensor, best: Tensor, unit: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The same three for the halves of each block, which take one more dimension.

    A fringe's `labels` are positions in its `scores`. The other scores are too low to matter.
    """
    level, to_core, to_fringe = halving
    dim = level.axis + 2
    labels, scores, best = (x.unsqueeze(dim) for x in (labels, scores, best))
    shape = *best.shape[:dim], 2, *best.shape[dim + 1 :]

    def at(table: Tensor) -> Tensor:
        table = table.view(2, *[1] * (len(shape) - dim - 1), table.shape[1])
        return labels.expand(*shape, -1).gather(-1, table.expand(*shape, -1))

    # Integers add up alike in any order. Not every device can do that in 64 bits.
    added = at(to_core)
    counts = labels.new_zeros(*shape, scores.shape[-1], dtype=torch.int32)
    counts.scatter_add_(-1, added, counts.new_ones(()).expand(added.shape))
    scores = torch.add(scores, counts, alpha=unit)
    # Each value that stays in the fringe takes the position of one of its cells as its label. Which
    # cell that is changes no result.
    kept = at(to_fringe)
    positions = torch.arange(kept.shape[-1], device=kept.device).expand(kept.shape)
    labels = kept.new_empty(scores.shape).scatter_(-1, kept, positions).gather(-1, kept)
    return labels, scores.gather(-1, kept), torch.maximum(best, scores.amax(-1))
