"""Copies between a tensor's own layout and a dense table with a row of planes for each cell."""

import math

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._ops.bags.lists import row_views
from poolgpu._ops.tensors import bits, constant
from poolgpu._platform.pages import on_huge_pages

FEWEST_PLANES = 64
"""A table has at least so many planes, to repay the reading of an entry."""


def blocks(cells: Tensor, rank: int, is_whole: bool) -> list[tuple[slice, ...]]:
    """Indices that cut the planes, so that a table of each block is bounded, and suits a cache."""
    planes, rows = cells.shape[rank:], math.prod(cells.shape[:rank])
    size = max(planes)
    wanted = max(strategy_of(cells).table_bytes // (4 * rows) // FEWEST_PLANES, 1) * FEWEST_PLANES
    step = size if is_whole else max(wanted * size // math.prod(planes), 1)
    before = [slice(None)] * (rank + planes.index(size))
    return [(*before, slice(start, start + step)) for start in range(0, size, step)]


def table_of(cells: Tensor, rank: int, dtype: torch.dtype) -> Tensor:
    """What `as_rows` gave, as a dense matrix. It is a copy only if it must be."""
    rows = math.prod(cells.shape[:rank])
    if cells.dtype == dtype and cells.is_contiguous():
        return cells.view(rows, -1)
    return on_huge_pages(scratch.dense(cells, cells.shape, dtype)).copy_(cells).view(rows, -1)


def filled(values: Tensor, lengths: Tensor, fill: float) -> Tensor:
    """Writes `fill` to the rows of the bags whose length is 0."""
    bits(values).index_fill_(0, (lengths == 0).nonzero()[:, 0], constant(fill, values))
    return values


def store(cells: Tensor, rank: int, start: int, rows: Tensor) -> None:
    """Copies dense `rows` into what `as_rows` gave, from row `start` on."""
    for view, values in row_views(cells, rank, start, rows):
        view.copy_(values)
