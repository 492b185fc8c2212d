"""Pooling of boxes by its definition, for boxes that lie inside their image."""

import torch
import torch.nn.functional as F
from torch import Tensor


def roi_align(x: Tensor, boxes: Tensor, size: int, samples: int, aligned: bool) -> Tensor:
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

    rows, row_weights = taps(boxes[:, 2], boxes[:, 4], x.shape[2])
    columns, column_weights = taps(boxes[:, 1], boxes[:, 3], x.shape[3])
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    return _pool_cells(x, boxes, rows, columns, "sum", weights.flatten(3).flatten(0, 2))


def roi_pool(x: Tensor, boxes: Tensor, size: int) -> Tensor:
    """The corners must be whole numbers."""

    def taps(first: Tensor, last: Tensor) -> Tensor:
        """Along one axis, each bin's cells, of which a short bin repeats its last."""
        side, bins = (last - first + 1).long()[:, None, None], torch.arange(size)[:, None]
        start, stop = bins * side // size, ((bins + 1) * side + size - 1) // size
        cells = (start + torch.arange(int((stop - start).max()))).minimum(stop - 1)
        return first.long()[:, None, None] + cells

    rows, columns = taps(boxes[:, 2], boxes[:, 4]), taps(boxes[:, 1], boxes[:, 3])
    return _pool_cells(x, boxes, rows, columns, "max")


def _pool_cells(
    x: Tensor,
    boxes: Tensor,
    rows: Tensor,
    columns: Tensor,
    mode: str,
    weights: Tensor | None = None,
) -> Tensor:
    """Reduces the cells where a bin's rows and columns cross, with no copy of them."""
    rows = rows + boxes[:, 0, None, None].long() * x.shape[2]
    cells = (rows[:, :, None, :, None] * x.shape[3] + columns[:, None, :, None, :]).flatten(3)
    table = x.movedim(1, 3).flatten(0, 2).contiguous()
    pooled = F.embedding_bag(cells.flatten(0, 2), table, mode=mode, per_sample_weights=weights)
    return pooled.unflatten(0, cells.shape[:3]).movedim(3, 1)
