"""Order statistics by their definition, in little enough time and memory for whole workloads.

Each works on the ranks of the cells, and then fetches the cells of the ranks that it chose, which
gives the gradient. Where cells are equal, that may go to another of them than poolgpu's does.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_SLAB_CELLS = 1 << 22
"""About how many cells of unfolded windows are sorted at once."""


def disk_max(x: Tensor, disk: Tensor) -> Tensor:
    """The maximum over a footprint whose rows are centred runs, with `"same"` padding."""
    values, ranks = _ranked(x)
    radius, (height, width) = len(disk) // 2, x.shape[-2:]
    padded = F.pad(ranks, [radius] * 4, value=-1)
    reaches = (disk.sum(1) // 2).tolist()
    run, best = padded.narrow(-1, radius, width), ranks
    for reach in range(radius + 1):
        for start in (radius - reach, radius + reach):
            run = run.maximum(padded.narrow(-1, start, width))
        for row in (row for row, each in enumerate(reaches) if each == reach):
            best = best.maximum(run.narrow(-2, row, height))
    return values[best]


def quantile(
    x: Tensor,
    mask: Tensor | None,
    q: float,
    padding: Sequence[tuple[int, int]],
    interpolates: bool,
) -> Tensor:
    """The quantile at stride 1, of windows that are one cell longer than each axis's padding."""
    values, ranks = _ranked(x)
    absent = len(values)  # It sorts after every real cell.
    if mask is not None:
        ranks = ranks.where(mask, absent)
    windows = F.pad(ranks, [side for pair in reversed(padding) for side in pair], value=absent)
    windows = windows.flatten(0, -len(padding) - 1)
    for axis, pair in enumerate(padding, 1):
        windows = windows.unfold(axis, sum(pair) + 1, 1)
    taps = math.prod(sum(pair) + 1 for pair in padding)

    neighbours, places = [], []
    for plane in windows:
        for slab in plane.split(max(1, _SLAB_CELLS // plane[0].numel())):
            # numpy sorts with vector instructions, many times as fast as torch.
            ordered = torch.from_numpy(np.sort(slab.reshape(-1, taps).numpy()))
            count = torch.searchsorted(ordered, ordered.new_full((len(ordered), 1), absent))
            place = q * (count - 1).double()
            neighbours.append(ordered.gather(1, torch.cat([place.floor(), place.ceil()], 1).long()))
            places.append(place[:, 0])
    lower, higher = values[torch.cat(neighbours)].unbind(1)
    result = lower.lerp(higher, torch.cat(places).frac()) if interpolates else lower
    return result.reshape(x.shape)


def _ranked(x: Tensor) -> tuple[Tensor, Tensor]:
    """All cells in rising order, and each cell's place in that order."""
    values, order = x.flatten().sort()
    return values, order.argsort().int().view(x.shape)
