"""Copies between a tensor's own layout and a dense table with a row of planes for each cell."""

import math

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import transposed
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.bags.lists import row_views
from poolgpu._ops.tensors import bits, constant
from poolgpu._platform.pages import on_huge_pages

FEWEST_PLANES = 64
"""A table has at least so many planes, to repay the reading of an entry."""
_STEP_BYTES, _IMAGES_BYTES = 2 << 20, 32 << 20
_RUNS = range(16, 1025)
"""The sides of a matrix that `_transposed` is quick at."""


def blocks(cells: Tensor, rank: int, is_whole: bool) -> list[tuple[slice, ...]]:
    """Indices that cut the planes, so that a table of each block is bounded, and suits a cache."""
    planes, rows = cells.shape[rank:], math.prod(cells.shape[:rank])
    size = max(planes)
    room = strategy_of(cells).table_bytes * 2 // 3  # The rest is for the copies that fill it.
    wanted = max(room // (4 * rows) // FEWEST_PLANES, 1) * FEWEST_PLANES
    step = size if is_whole else max(wanted * size // math.prod(planes), 1)
    before = [slice(None)] * (rank + planes.index(size))
    return [(*before, slice(start, start + step)) for start in range(0, size, step)]


def _transposed(matrices: Tensor) -> Tensor:
    *outer, height, width = matrices.shape
    return transposed(matrices, math.prod(outer), height, width).view(*outer, width, height)


def _has_quick_planes(cells: Tensor, rank: int) -> bool:
    """Whether the planes are one dimension, of a length, dtype and device for `_transposed`."""
    is_plain = cells.dtype == torch.float32 and cells.dim() == rank + 1
    return is_plain and strategy_of(cells).has_scalar_ops and cells.shape[-1] in _RUNS


def _as_matrices(cells: Tensor, rank: int) -> Tensor | None:
    """A view as small matrices of planes by neighbouring cells, if `_transposed` suits them."""
    if rank < 2 or not _has_quick_planes(cells, rank):
        return None
    height, width = cells.shape[-3:-1]
    if cells.stride()[-3:-1] == (width, 1) and height * width in _RUNS:
        cells = cells.flatten(-3, -2)
    is_quick = cells.stride(-2) == 1 and cells.shape[-2] in _RUNS
    return cells.mT if is_quick else None


def _suits_whole_images(cells: Tensor, rank: int) -> bool:
    """Whether `_transposed` is quick at these large images. It gives each just one thread."""
    if rank != 3 or not _has_quick_planes(cells, rank):
        return False
    images, height, width = cells.shape[:3]
    is_quick = cells.stride()[1:3] == (width, 1) and height * width > _RUNS[-1]
    return is_quick and cells.nbytes <= _IMAGES_BYTES and torch.get_num_threads() <= 4 * images


def table_of(cells: Tensor, rank: int, dtype: torch.dtype) -> Tensor:
    """What `as_rows` gave, as a dense matrix. It is a copy only if it must be."""
    rows = math.prod(cells.shape[:rank])
    if cells.dtype == dtype and cells.is_contiguous():
        return cells.view(rows, -1)
    if cells.dtype == dtype and _suits_whole_images(cells, rank):
        return _transposed(cells.flatten(1, 2).mT.contiguous()).view(rows, -1)
    table = on_huge_pages(scratch.dense(cells, cells.shape, dtype)).view(rows, -1)
    matrices = _as_matrices(cells, rank)
    # Large images gain nothing from small matrices, but a volume's planes lie much further apart.
    if matrices is None or (matrices.dim() != 3 and rank < 4):
        table.view(cells.shape).copy_(cells)
        return table
    *outer, height, width = matrices.shape
    for some in chunks.cut([*map(range, outer)], _STEP_BYTES // (4 * height * width)):
        place = tuple([slice(each.start, each.stop) for each in some])
        table.view(matrices.mT.shape)[place].copy_(_transposed(matrices[place].contiguous()))
    return table


def filled(values: Tensor, lengths: Tensor, fill: float) -> Tensor:
    """Writes `fill` to the rows of the bags whose length is 0."""
    bits(values).index_fill_(0, (lengths == 0).nonzero()[:, 0], constant(fill, values))
    return values


def store(cells: Tensor, rank: int, start: int, rows: Tensor) -> None:
    """Copies dense `rows` into what `as_rows` gave, from row `start` on."""
    for view, values in row_views(cells, rank, start, rows):
        matrices = _as_matrices(view, view.dim() - cells.dim() + rank)
        if matrices is None or values.dtype != view.dtype or values.nbytes > 8 * _STEP_BYTES:
            view.copy_(values)
        else:
            matrices.copy_(_transposed(values.view(matrices.mT.shape)))
