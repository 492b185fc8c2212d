"""Cuts work into chunks, which bound its memory and on a CPU stay in the cache.

An accelerator wants few kernels, so its chunks are far larger, and most calls take just one.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor.tensors import Ranges
from poolgpu._engines.tensor.traversal.passes import Pass
from poolgpu._ops.geometry.window import ceil_div

THREAD_BYTES = 3 << 20
"""A thread's share of the largest tensor of a chunk. With less, Python's time shows."""
TILE_BYTES = 4 << 20
"""A larger plane is cut into tiles."""
MOST_BYTES = 9 << 20
"""The bound for any chunk's largest tensor. About five such are alive at once."""
DEVICE_BYTES = 256 << 20
"""Takes the place of each of those on an accelerator."""
_FEWEST_CHANNELS = 32
"""Innermost channels are cut below this only for want of any better way."""


def room(x: Tensor, on_cpu: int) -> int:
    """The bytes of a chunk's largest tensor on the device of `x`."""
    return on_cpu if x.is_cpu else DEVICE_BYTES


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
    passes: Sequence[Pass], outs: Sequence[int], channels: int, cell_bytes: int, is_cpu: bool
) -> Tiling:
    """Halves whatever shrinks the tile most, until it is small enough or its halo outweighs it."""
    rank, widths = len(passes), [each.width for each in passes]
    sizes = [*outs, *widths, channels]

    def nbytes(sizes: list[int]) -> int:
        axes = zip(passes, sizes, sizes[rank:], strict=False)
        extents = [p.extent(n, t) for p, n, t in axes]
        return math.prod(extents) * sizes[-1] * cell_bytes

    # What a cut is worth beside its gain: long rows and whole windows are quicker.
    worth = [1 - 0.02 * at for at in range(rank)] + [0.8] * rank + [0.9]
    # The tables of a single axis, in int64, are as long as the tile.
    most = TILE_BYTES if rank > 1 or cell_bytes >= 8 else TILE_BYTES // 2
    most = most if is_cpu else DEVICE_BYTES
    while (before := nbytes(sizes)) > most and passes[0].window.placement != "listed":
        worth[-1] = 0.9 if sizes[-1] >= 2 * _FEWEST_CHANNELS else 0.6
        halves = [[*sizes[:at], ceil_div(n, 2), *sizes[at + 1 :]] for at, n in enumerate(sizes)]
        gains = [
            weight * before / after if (after := nbytes(half)) < before else 0
            for weight, half in zip(worth, halves, strict=True)
        ]
        # Beside a tile lie the results of a cut window's other parts.
        may_stay = is_cpu and before <= MOST_BYTES and rank > 1 and sizes[rank:-1] == widths
        if max(gains) <= (1.5 if may_stay else 0):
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
    return itertools.product(*map(pieces, wholes, most))


def groups(planes: Ranges, nbytes: int, channels: int = 0, is_cpu: bool = True) -> Iterator[Ranges]:
    """The planes, as many at a time as the threads want if each takes `nbytes`.

    Innermost `channels` go so many at a time, and `nbytes` counts them all.
    """
    most = min(THREAD_BYTES * torch.get_num_threads(), MOST_BYTES) if is_cpu else DEVICE_BYTES
    if channels:
        return boxes(planes, [*fitting(planes[:-1], most // nbytes), channels])
    return boxes(planes, fitting(planes, most // nbytes))


def fitting(wholes: Sequence[range], room: int) -> list[int]:
    """The sizes of a box of at most `room` entries, but at least one. The last is filled first."""
    most = []
    for each in reversed(wholes):
        most.append(max(room, 1))
        room //= len(each)
    return most[::-1]
