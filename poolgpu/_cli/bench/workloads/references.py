"""Right answers in plain torch, in little enough time and memory for whole workloads.

`poolgpu.testing` lists every cell of every window, which would be billions of cells here.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from poolgpu._cli.bench.workloads import by_hand

_SLAB_CELLS = 1 << 22
"""About how many cells of unfolded windows are sorted at once."""


def axis_by_axis(x: Tensor, name: str, window: Sequence[int], **options: int) -> Tensor:
    """torch's function `name`, for a `window` of kernel, stride and padding, one axis at a time.

    A window then costs the sum of its sides and not their product. Ties break as they do in one
    call only if the last axis goes first.
    """
    for axis in reversed(range(x.ndim - 2)):
        sizes = [[unpooled] * (x.ndim - 2) for unpooled in (1, 1, 0)]
        for values, value in zip(sizes, window, strict=True):
            values[axis] = value
        x = getattr(F, name)(x, *sizes, **options)
    return x


def disk_max(x: Tensor, widths: list[int]) -> Tensor:
    """It pools the ranks, so that autograd keeps none of the rows."""
    values, ranks = _ranked(x)
    return values[by_hand.disk_max(ranks.double(), widths).long()]


def quantile(
    x: Tensor,
    q: float,
    padding: by_hand.Padding,
    mask: Tensor | None = None,
    lower: bool = False,
) -> Tensor:
    """The quantile at stride 1, of windows that are one cell longer than each axis's padding.

    Between two cells it interpolates, or takes the `lower` one.
    """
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
    below, above = values[torch.cat(neighbours)].unbind(1)
    return (below if lower else below.lerp(above, torch.cat(places).frac())).reshape(x.shape)


def _ranked(x: Tensor) -> tuple[Tensor, Tensor]:
    """All cells in rising order, and each cell's place in that order.

    Choosing among the places and then fetching those cells gives a gradient. Where cells are equal,
    it may go to another of them than poolgpu's does.
    """
    values, order = x.flatten().sort()
    return values, order.argsort().int().view(x.shape)


def roi_align(
    x: Tensor, boxes: Tensor, size: int, scale: float, samples: int, aligned: bool
) -> Tensor:
    """The boxes must lie inside their image."""

    def taps(start: Tensor, end: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Along one axis, the two cells beside each sample and their weights: (box, bin, tap)."""
        step = (end - start)[:, None, None] / size
        count = torch.full_like(step, samples) if samples > 0 else step.ceil()
        sample = torch.arange(int(count.max()))
        bins = torch.arange(size)[:, None] + (sample + 0.5) / count
        place = (start[:, None, None] - aligned / 2 + bins * step).clamp(0, length - 1)
        weight = (sample < count) / count
        cells = torch.cat([place.floor(), place.ceil()], 2).long()
        return cells, torch.cat([weight * (1 - place.frac()), weight * place.frac()], 2)

    rows, row_weights = taps(scale * boxes[:, 2], scale * boxes[:, 4], x.shape[2])
    columns, column_weights = taps(scale * boxes[:, 1], scale * boxes[:, 3], x.shape[3])
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    rows = rows + boxes[:, 0, None, None].long() * x.shape[2]
    cells = rows[:, :, None, :, None] * x.shape[3] + columns[:, None, :, None, :]
    bags, shares = (each.flatten(3).flatten(0, 2) for each in (cells, weights))
    # This adds up each bin's cells with no copy of them.
    table = x.movedim(1, 3).flatten(0, 2).contiguous()
    pooled = F.embedding_bag(bags, table, mode="sum", per_sample_weights=shares)
    return pooled.unflatten(0, cells.shape[:3]).movedim(3, 1)


def roi_pool(x: Tensor, boxes: Tensor, size: int) -> Tensor:
    """The boxes must lie inside their image, and their corners must be whole numbers."""
    crops = (x[n, :, y0 : y1 + 1, x0 : x1 + 1] for n, x0, y0, x1, y1 in boxes.long().tolist())
    return torch.stack([F.adaptive_max_pool2d(crop, size) for crop in crops])
