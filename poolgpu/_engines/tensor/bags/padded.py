"""Boxes on a CPU, as lists that are padded to one length, which a few ops can make.

The general lists take milliseconds to make, however few the boxes. Here numpy places each side as
an array of `(taps, bins, boxes)`, and boxes of about one size are joined by broadcasting. Each
function gives None if it leaves its call to the general lists.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.tensor.bags.sides import Side, sides_of
from poolgpu._engines.tensor.costs import BOUND_OP, LANES, PASS, SCALAR
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import MOST_CELLS
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import keep, new_results, transposed, without_missing
from poolgpu._engines.tensor.traversal import folds
from poolgpu._ops.bags.boxes import Bins, WholeBins
from poolgpu._ops.bags.ops import BagExtreme, BagOp, BagScatterAdd, BagSum
from poolgpu._ops.overflow import looks_finite
from poolgpu._ops.tensors import working_dtype

_GROUP = 25 * BOUND_OP
"""The nanoseconds that one more group of boxes costs."""
_GENERAL = 400 * BOUND_OP
"""The same for the general lists, before their first entry."""
_GROUP_CELLS = 1 << 20
_LISTING = 6 * SCALAR
"""The nanoseconds in which an entry is made."""


class _Table(NamedTuple):
    """Dense images as a matrix with a column for each channel.

    Where the channels are not innermost, its rows overlap, and only some stand for cells.
    """

    cells: Tensor
    pitch: int
    """The rows from one image to the next."""


def _table(x: Tensor) -> _Table | None:
    """For a tensor of the shape `(channels, images, *sizes)`."""
    channels, images, plane = x.shape[0], x.shape[1], math.prod(x.shape[2:])
    if x.movedim(0, -1).is_contiguous():
        return _Table(x.as_strided((images * plane, channels), (channels, 1)), plane)
    if not x.transpose(0, 1).is_contiguous():
        return None
    rows = (images - 1) * channels * plane + plane
    return _Table(x.as_strided((rows, channels), (1, plane)), channels * plane)


class _Group(NamedTuple):
    """Some boxes. `rows` and `weights` have the shape `(taps, bins of all these boxes)`."""

    boxes: Any
    rows: Tensor
    weights: Tensor | None
    run: int
    """The taps along the last axis."""


def _of(side: np.ndarray, boxes: Any, dtype: type) -> np.ndarray:
    """Indexing would put the boxes outermost in memory, and later ops would have short rows."""
    return (side if isinstance(boxes, slice) else side.take(boxes, 2)).astype(dtype, order="C")


class _Lists:
    def __init__(self, op: BagOp, sides: list[Side], images: np.ndarray) -> None:
        self._sides, self._images, self._sizes = sides, images, op.window.sizes[1:]
        self._taps = np.array([side.taps for side in sides])
        self.boxes, self.bins = len(images), math.prod(op.window.outs[1:])
        self.entries = int(self._taps.prod(0).sum()) * self.bins
        """Without the padding."""

    def images(self, boxes: Any) -> np.ndarray:
        return self._images[boxes]

    def empty_bins(self) -> Tensor | None:
        """Which bins of which boxes hold no whole cell, if any do."""
        found: Any = np.zeros((len(self._images), *[1] * len(self._sides)), bool)
        for at, side in enumerate(self._sides):
            assert side.is_empty is not None
            shape = len(found), *[1] * at, -1, *[1] * (len(self._sides) - at - 1)
            found = found | side.is_empty.T.reshape(shape)
        return torch.from_numpy(found) if found.any() else None

    def groups(
        self, pitch: int, channels: int, price: float, dtype: torch.dtype
    ) -> Iterator[_Group]:
        """`price` is the time that an entry takes once it is made."""
        count = self.boxes
        for boxes, taps in self._split(np.arange(count), channels, price + _LISTING):
            own: Any = slice(None) if len(boxes) == count else boxes
            rank, weights = len(taps), None
            rows = self._images[own] * pitch
            for at, (side, most) in enumerate(zip(self._sides, taps, strict=True)):
                shape = [1] * (2 * rank) + [-1]
                shape[at], shape[rank + at] = most, side.cells.shape[1]
                cells = _of(side.cells[:most], own, np.int64) * math.prod(self._sizes[at + 1 :])
                rows = rows + cells.reshape(shape)
                if side.weights is not None:
                    wide = np.float64 if dtype == torch.float64 else np.float32
                    shares = _of(side.weights[:most], own, wide).reshape(shape)
                    weights = shares if weights is None else weights * shares
            matrix = math.prod(taps), -1
            made = None if weights is None else torch.from_numpy(weights.reshape(matrix))
            yield _Group(own, torch.from_numpy(rows.reshape(matrix)), made, taps[-1])

    def _split(
        self, boxes: np.ndarray, channels: int, price: float
    ) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Sets the short boxes apart while their padding costs more than a group does."""
        taps = self._taps.take(boxes, 1)
        most = taps.max(1)
        each = math.prod(most.tolist()) * self.bins
        if len(boxes) * each * price > 2 * _GROUP:
            is_short = 2 * taps <= most[:, None] + 1
            is_short = is_short[is_short.sum(1).argmax()]
            if (short := int(is_short.sum())) * each * price > 2 * _GROUP and short < len(boxes):
                yield from self._split(boxes[is_short], channels, price)
                yield from self._split(boxes[~is_short], channels, price)
                return
        step = max(_GROUP_CELLS // (each * max(channels, LANES)), 1)
        for start in range(0, len(boxes), step):
            yield boxes[start : start + step], most.tolist()


def _lists(op: BagOp, x: Tensor, places: Tensor) -> _Lists | None:
    if not _is_plain(op, x, places):
        return None
    boxes = places.detach().double().numpy()
    sides = sides_of(op.placement, boxes[:, 1:], op.window.axes[1:])
    return sides and _Lists(op, sides, boxes[:, 0].astype(np.int64))  # type: ignore[return-value]


def _is_plain(op: BagOp, x: Tensor, places: Tensor) -> bool:
    """Whether these are boxes in images or signals on the host, whose planes are channels."""
    if not (isinstance(op.placement, Bins) and strategy_of(x).has_costs):
        return False
    return x.dim() == len(op.window.axes) + 1 <= 4 and x.dtype == working_dtype(x.dtype)


def _is_quicker(lists: _Lists, channels: int, price: float) -> bool:
    """Padding about doubles the entries. The general lists take longer to make, and have none."""
    general = _GENERAL + lists.entries * (4 * _LISTING + PASS * channels)
    storing = 2 * SCALAR * lists.bins * lists.boxes * channels
    return 1.5 * lists.entries * (_LISTING + price) + storing < general


def _source(x: Tensor, lists: _Lists, passes: float) -> tuple[_Table, float] | None:
    """The table to read, and the time of an entry, which takes so many `passes` beside a read."""
    channels, table = x.shape[0], _table(x)
    if table is None:
        return None
    by_rows, by_cells = (
        20 * SCALAR + passes * PASS * channels,
        (SCALAR + (passes + 2) * PASS) * channels,
    )
    if channels > 1 and table.cells.is_contiguous():
        return table, by_rows
    gain = (by_cells - by_rows) * lists.entries
    if gain > 3 * PASS * x.numel() and x.nbytes <= base.MOST_BYTES:
        plane = math.prod(x.shape[2:])
        cells = transposed(x, x.shape[1], channels, plane)
        return _Table(
            cells.as_strided((x.shape[1] * plane, channels), (channels, 1)), plane
        ), by_rows
    return table, by_cells


def _gathered(table: Tensor, rows: Tensor) -> Tensor:
    """These rows as a dense matrix."""
    count, channels = rows.numel(), table.shape[1]
    if table.is_contiguous() and channels > 1:
        return table.index_select(0, rows.view(-1))
    cells = table.T.gather(1, rows.view(1, -1).expand(channels, -1))
    return (transposed(cells, 1, channels, count) if channels > 1 else cells).view(count, channels)


def _store(result: Tensor, boxes: Any, found: Tensor) -> None:
    """Writes a group's results, which have a row of channels for each bin."""
    target, (channels, _, *outs) = result.transpose(0, 1), result.shape
    if target.is_contiguous():
        bins = math.prod(outs)
        found = transposed(found, 1, bins, found.numel() // bins).view(-1, channels, *outs)
    else:
        found = found.view(*outs, -1, channels).permute(-2, -1, *range(len(outs)))
    if isinstance(boxes, slice):
        target.copy_(found)
    else:
        target.index_copy_(0, torch.from_numpy(boxes), found)


def sums(op: BagSum, x: Tensor, places: Tensor) -> list[Tensor] | None:
    if (lists := _lists(op, x, places)) is None:
        return None
    if op.transposed:
        return _spread(op, x, lists)
    source, channels = _source(x.detach(), lists, 0.5), x.shape[0]
    if source is None or not _is_quicker(lists, channels, source[1]):
        return None
    (table, price), (result,) = source, new_results(op, x)
    width = 1 if table.cells.is_contiguous() else channels
    for boxes, rows, weights, run in lists.groups(table.pitch, width, price, x.dtype):
        assert weights is not None
        _store(result, boxes, _weighted_sums(table.cells, rows, weights, run))
    # Padding has a weight of 0, which makes a NaN of an infinity.
    return [result] if looks_finite(result) else None


def _weighted_sums(table: Tensor, rows: Tensor, weights: Tensor, run: int) -> Tensor:
    """Where bins have too many taps to add in sequence, each `run` of those is added first."""
    (taps, bins), channels = rows.shape, table.shape[1]
    if channels == 1:  # `embedding_bag` takes ten times as long on one column.
        terms = _gathered(table, rows).view(taps, bins).mul_(weights)
        return folds.collapse((terms,), folds.SUMS[1], -2)[0].contiguous()
    if table.is_contiguous():
        rows = rows.int()
    else:
        table = _gathered(table, rows)
        rows = torch.arange(taps * bins, dtype=torch.int32, device=table.device)
    rows, weights = (transposed(each, 1, taps, bins).view(-1) for each in (rows, weights))
    run = taps if taps <= MOST_CELLS else run
    starts = torch.arange(0, taps * bins, run, dtype=rows.dtype, device=rows.device)
    found = torch.embedding_bag(table, rows, starts, per_sample_weights=weights)[0]
    if run == taps:
        return found
    return folds.collapse((found.view(bins, -1, channels),), folds.SUMS[1], -2)[0].contiguous()


def _spread(op: BagSum, y: Tensor, lists: _Lists) -> list[Tensor] | None:
    channels, price = y.shape[0], (1.5 * SCALAR + PASS) * y.shape[0]
    if not _is_quicker(lists, channels, price / 2) or not math.isfinite(y.sum().item()):
        return None
    (result,), counts = new_results(op, y), np.zeros(1 << 16, np.int64)
    table = _table(result.zero_())
    assert table is not None
    for boxes, rows, weights, _ in lists.groups(table.pitch, channels, price, y.dtype):
        assert weights is not None
        shares = y.detach()[:, boxes].movedim(1, -1).reshape(channels, 1, -1)
        index = rows.view(1, -1).expand(channels, -1)
        table.cells.T.scatter_add_(1, index, (shares.contiguous() * weights).view(channels, -1))
        # A cell takes its terms in sequence. Rows that share their low bits count together.
        if lists.entries > 4 * MOST_CELLS:
            counts += np.bincount(rows.numpy()[weights.numpy() > 0] & 0xFFFF, minlength=1 << 16)
    return [result] if lists.entries <= 4 * MOST_CELLS or counts.max() <= 4 * MOST_CELLS else None


def extremes(op: BagExtreme, x: Tensor, places: Tensor) -> list[Tensor] | None:
    if not isinstance(op.placement, WholeBins) or (lists := _lists(op, x, places)) is None:
        return None
    source, channels = _source(x.detach(), lists, 2.5), x.shape[0]
    if source is None or not _is_quicker(lists, channels, source[1] / 2):
        return None
    (table, price), results = source, new_results(op, x)
    gap = table.pitch - math.prod(x.shape[2:])
    for boxes, rows, *_ in lists.groups(table.pitch, channels, price, x.dtype):
        taps, bins = rows.shape
        # torch's channels_last kernel has our rules for ties and for NaN.
        image = _gathered(table.cells, rows).view(1, 1, taps, -1).permute(0, 3, 1, 2)
        found, tap = torch.ops.aten.max_pool2d_with_indices.default(image, (1, taps))
        _store(results[0], boxes, found)
        if op.keeps_winners:
            won = rows.T.gather(1, tap.view(bins, channels)).view(lists.bins, -1, channels)
            shifts = torch.from_numpy(lists.images(boxes) * gap)[:, None]
            _store(results[1], boxes, won.sub_(shifts).int())
    if (is_empty := lists.empty_bins()) is not None:
        for result, value in zip(results, (op.fill, -1), strict=False):
            result.masked_fill_(is_empty, value)
    return results


def scatter_add(
    op: BagScatterAdd, y: Tensor, places: Tensor, winners: Tensor
) -> list[Tensor] | None:
    """For few boxes, where the general method's passes over whole images would take longer."""
    channels = y.shape[0]
    is_sparse = 4 * y.numel() <= channels * math.prod(op.sizes) + _GROUP
    if not (_is_plain(op, y, places) and is_sparse and y.shape[1] <= 2 * MOST_CELLS):
        return None
    (result,) = new_results(op, y)
    table, plane = _table(result.zero_()), math.prod(op.sizes[1:])
    assert table is not None
    cells, is_found = without_missing(winners)
    shifts = places[:, 0].long() * (table.pitch - plane)
    index = cells + shifts.view(-1, *[1] * (y.dim() - 2))
    terms = keep(y.detach(), is_found).reshape(channels, -1)
    table.cells.T.scatter_add_(1, index.reshape(channels, -1), terms)
    return [result]
