"""Cuts work into *chunks*: groups of planes, or *tiles* of one large plane."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor.strategy import Strategy
from poolgpu._engines.tensor.tensors import Ranges, part, within
from poolgpu._engines.tensor.traversal.passes import Pass
from poolgpu._ops.geometry.window import ceil_div

_FEWEST_CHANNELS = 32
"""Innermost channels are cut below this only for want of any better way."""


class Chunk(NamedTuple):
    """Some planes, and some results in each."""

    planes: Ranges
    outs: Ranges

    def of(self, x: Tensor) -> Tensor:
        """A view of its part of a result."""
        return part(x, *self.planes, *self.outs)

    def inside(self, outer: "Chunk", x: Tensor) -> Tensor:
        """A view of its part of an `x` that holds just the results of `outer`."""
        return within(x, outer.planes + outer.outs, self.planes + self.outs)


class Tiling(NamedTuple):
    """How one plane is cut, or one image if its channels are innermost.

    It does not depend on the number of threads, since it decides the order of a sum's terms.
    """

    outs: tuple[int, ...]
    terms: tuple[int, ...]
    channels: int
    nbytes: int
    """The size of the largest tensor of such a tile."""


def tiling(
    passes: Sequence[Pass], outs: Sequence[int], channels: int, cell_bytes: int, most: int
) -> Tiling:
    """Halves whatever shrinks the tile most, until its largest tensor has `most` bytes."""
    rank, widths = len(passes), [each.width for each in passes]
    sizes = [*outs, *widths, channels]

    def nbytes(sizes: list[int]) -> int:
        axes = zip(passes, sizes, sizes[rank:], strict=False)
        extents = [p.extent(n, t) for p, n, t in axes]
        return math.prod(extents) * sizes[-1] * cell_bytes

    # Long rows and whole windows are quicker, so a cut through those is worth less.
    worth = [1 - 0.02 * at for at in range(rank)] + [0.8] * rank + [0.9]
    # The tables of a single axis, in int64, are as long as the tile.
    most = most if rank > 1 or cell_bytes >= 8 else most // 2
    while (before := nbytes(sizes)) > most and passes[0].window.placement != "listed":
        worth[-1] = 0.9 if sizes[-1] >= 2 * _FEWEST_CHANNELS else 0.6
        halves = [[*sizes[:at], ceil_div(n, 2), *sizes[at + 1 :]] for at, n in enumerate(sizes)]
        gains = [
            weight * before / after if (after := nbytes(half)) < before else 0
            for weight, half in zip(worth, halves, strict=True)
        ]
        if not any(gains):
            break
        sizes = halves[gains.index(max(gains))]
    return Tiling(tuple(sizes[:rank]), tuple(sizes[rank:-1]), sizes[-1], nbytes(sizes))


def pieces(whole: range, most: int) -> list[range]:
    """As few ranges of about one length as will cover `whole`."""
    if len(whole) <= most:
        return [whole]
    length = ceil_div(len(whole), ceil_div(len(whole), most))
    return [range(start, min(start + length, whole.stop)) for start in whole[::length]]


def boxes(wholes: Sequence[range], most: Sequence[int]) -> Iterator[Ranges]:
    """`wholes` in row-major order, as boxes whose sides are at most `most`."""
    return itertools.product(*map(pieces, wholes, most))


def cut(wholes: Sequence[range], room: int) -> Iterator[Ranges]:
    """`wholes` in row-major order, as boxes of at most `room` entries, but at least one."""
    return boxes(wholes, _fitting(wholes, room))


def groups(strategy: Strategy, planes: Ranges, nbytes: int, channels: int = 0) -> Iterator[Ranges]:
    """The planes, as many at a time as the threads want if each takes `nbytes`.

    Innermost `channels` go so many at a time, and `nbytes` counts them all.
    """
    room = min(strategy.thread_bytes * torch.get_num_threads(), strategy.chunk_bytes) // nbytes
    return (
        boxes(planes, [*_fitting(planes[:-1], room), channels]) if channels else cut(planes, room)
    )


def _fitting(wholes: Sequence[range], room: int) -> list[int]:
    most = []
    for each in reversed(wholes):
        most.append(max(room, 1))
        room //= len(each)
    return most[::-1]
