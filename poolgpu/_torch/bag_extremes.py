"""The greatest or least cell of each bag."""

import functools
import math
import warnings
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from poolgpu._core.bag_ops import BagExtreme
from poolgpu._core.bags import Bags
from poolgpu._core.reducer import Reducer
from poolgpu._core.tensors import bits, bits_of, constant, working_dtype
from poolgpu._torch import scratch
from poolgpu._torch.keys import keys_of

BATCH_BYTES = 4 << 20
"""What a CPU gathers at a time, which stays in its cache."""
ACCELERATOR_BATCH_BYTES = 32 << 20
"""The same elsewhere, where it only bounds the memory."""
_WASTED_BYTES = 256 << 10
"""Padding of this size costs as much as one more batch."""


class Extremes:
    """Gives an op's results for some bags, from a dense table of rows. It serves one call."""

    def __init__(self, op: BagExtreme) -> None:
        self._op = op
        self._needs_order = op.keeps_winners
        self._without_negative_zero: weakref.ref[Tensor] | None = None

    def __call__(self, table: Tensor, levels: Sequence[Bags]) -> list[Tensor]:
        winners = None
        for bags in levels:
            values = None if self._needs_order else self._in_any_order(table, bags)
            if values is not None:
                table = values
                continue
            self._needs_order = True
            table, found = _in_order(self._op, table, bags)
            if found is not None and winners is not None and len(winners):
                found = torch.where(found < 0, found, winners.gather(0, found.clamp(min=0).long()))
            winners = found
        return [table] if winners is None else [table, winners]

    def _in_any_order(self, table: Tensor, bags: Bags) -> Tensor | None:
        """The values by a CPU's sparse kernel, which gathers nothing, unless equal cells differ.

        Only NaNs do, and the two zeros.
        """
        if not (table.is_cpu and table.is_floating_point()) or bags.weights is not None:
            return None
        _silence_sparse_warning()
        ones, shape = table.new_ones(len(bags.rows)), (bags.size, len(table))
        matrix = torch.sparse_csr_tensor(
            bags.offsets, bags.rows, ones, shape, check_invariants=False
        )
        reduce = "amin" if self._op.reducer.prefers_least else "amax"
        values = torch.sparse.mm(matrix, table.detach(), reduce)
        empty = (bags.offsets.diff() == 0).nonzero()[:, 0]
        least = float(values.abs().index_fill_(0, empty, 1).min())
        if math.isnan(least) or (least == 0 and self._has_negative_zero(table)):
            return None
        bits(values).index_fill_(0, empty, constant(self._op.fill, values))
        return values

    def _has_negative_zero(self, table: Tensor) -> bool:
        if self._without_negative_zero and self._without_negative_zero() is table:
            return False
        if bits(table).min() == bits_of(-0.0, table.dtype):
            return True
        self._without_negative_zero = weakref.ref(table)
        return False


@functools.cache
def _silence_sparse_warning() -> None:
    """torch warns once that its sparse tensors are in beta, which is no concern of our users'."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.zeros(1, 1, device="cpu").to_sparse_csr()


def _batches(lengths: np.ndarray, row_bytes: int, most_bytes: int) -> Iterator[tuple[slice, int]]:
    """Runs of the sorted `lengths`, none of them 0, each with its longest."""
    start, totals = int(lengths.searchsorted(1)), np.concatenate([[0], lengths.cumsum()])
    while start < len(lengths):
        ends = np.arange(start, min(len(lengths), start + most_bytes // row_bytes + 1)) + 1
        cells = (ends - start) * lengths[ends - 1]
        wasted = cells - (totals[ends] - totals[start])
        fits = (cells * row_bytes <= most_bytes) & (wasted * row_bytes <= _WASTED_BYTES)
        stop = start + max(int(np.count_nonzero(fits)), 1)
        yield slice(start, stop), int(lengths[stop - 1])
        start = stop


def _in_order(op: BagExtreme, table: Tensor, bags: Bags) -> tuple[Tensor, Tensor | None]:
    """The values and any winners. Bags of about one length are gathered as one batch."""
    width, device = table.shape[1], table.device
    lengths, order = bags.offsets.diff().sort(stable=True)
    starts, lasts = bags.offsets[order][:, None], (lengths - 1)[:, None]
    on_host = lengths.cpu().numpy().astype(np.int64)
    most = BATCH_BYTES if table.is_cpu else ACCELERATOR_BATCH_BYTES
    batches = list(_batches(on_host, width * table.itemsize, most))

    # The results are made in the order of the lengths, with the empty bags first.
    empty = batches[0][0].start if batches else bags.size
    values = scratch.dense(table, (bags.size, width), (width, 1), table.dtype)
    bits(values)[:empty] = constant(op.fill, values)
    winners = None
    if op.keeps_winners:
        winners = scratch.dense(table, values.shape, (width, 1), torch.int32)
        winners[:empty] = -1
    room = max([(own.stop - own.start) * length for own, length in batches], default=0)
    room_for_cells = bits(scratch.dense(table, (room, width), (width, 1), table.dtype))
    taps = torch.arange(int(on_host[-1]), dtype=torch.int32, device=device)

    for own, length in batches:
        # A short bag repeats its last entry, which changes neither its result nor its winner.
        entries = torch.minimum(taps[:length], lasts[own]).add_(starts[own]).view(-1)
        rows = bags.rows.index_select(0, entries)
        cells = torch.index_select(bits(table), 0, rows, out=room_for_cells[: len(rows)])
        cells = cells.view(table.dtype).view(-1, length, width)
        if bags.weights is not None:
            weights = bags.weights.index_select(0, entries).view(-1, length, 1)
            cells = (cells.to(working_dtype(cells.dtype)) * weights).to(cells.dtype)
            cells.masked_fill_(weights == 0, 0)
        values[own], tap = _first_best(cells, op.reducer)
        if winners is not None:
            torch.gather(rows.view(-1, length), 1, tap, out=winners[own])

    places = torch.empty_like(order).index_copy_(0, order, torch.arange(len(order), device=device))
    values = bits(values).index_select(0, places).view(values.dtype)
    return values, None if winners is None else winners.index_select(0, places)


def _first_best(cells: Tensor, reducer: Reducer) -> tuple[Tensor, Tensor]:
    """Along dimension 1 of `cells`, which it may overwrite: the winning value, and its place."""
    if not cells.is_floating_point():
        tap = keys_of(cells, reducer).keys.argmax(1, keepdim=True)
        return bits(cells).gather(1, tap)[:, 0].view(cells.dtype), tap[:, 0]
    # torch's channels_last kernel has our rules for ties and for NaN.
    image = (cells.neg_() if reducer.prefers_least else cells)[:, :, None].permute(0, 3, 1, 2)
    best, tap = torch.ops.aten.max_pool2d_with_indices(image, (cells.shape[1], 1))
    return (best.neg_() if reducer.prefers_least else best)[:, :, 0, 0], tap[:, :, 0, 0]
