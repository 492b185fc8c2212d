"""The greatest or least cell of each bag."""

import functools
import math
import warnings
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.bags.batches import Batches
from poolgpu._engines.tensor.bags.rows import filled
from poolgpu._engines.tensor.strategy import HOST
from poolgpu._engines.tensor.winners.keys import keys_of
from poolgpu._ops.bags.lists import Bags
from poolgpu._ops.bags.ops import BagExtreme
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.tensors import bits, bits_of, constant
from poolgpu._platform.devices import trusts


class Extremes:
    """Gives an op's results for some bags, from a dense table of rows. It serves one call."""

    def __init__(self, op: BagExtreme) -> None:
        self._op, self._reduce = op, "amin" if op.reducer.prefers_least else "amax"
        self._needs_order = op.keeps_winners
        self._without_negative_zero: weakref.ref[Tensor] | None = None

    def __call__(self, table: Tensor, levels: Sequence[Bags]) -> list[Tensor]:
        winners = None
        for bags in levels:
            values = self._in_any_order(table, bags)
            if values is not None:
                table = values
                continue
            table, found = _in_order(self._op, table, bags)
            if found is not None and winners is not None:
                found = torch.where(found < 0, found, winners.gather(0, found.clamp(min=0).long()))
            winners = found
        return [table] if winners is None else [table, winners]

    def may_ignore_order(self, table: Tensor) -> bool:
        """Whether kernels that keep no order among a bag's cells may be tried."""
        is_trusted = table.is_floating_point() and trusts("unordered amax", table.device)
        return is_trusted and not self._needs_order

    def scattered(self, table: Tensor, index: Tensor, values: Tensor) -> bool:
        """Fills `values` from each row's bag, with no lists, and tells whether they are exact."""
        op, rows = self._op, index.contiguous()[:, None].expand_as(table)
        identity = op.reducer.empty(table.dtype)
        values.fill_(identity).scatter_reduce_(0, rows, table, self._reduce)
        is_exact = self._is_exact(values.abs(), table)
        if is_exact and op.fill != identity:
            filled(values, index.bincount(minlength=len(values)), op.fill)
        return is_exact

    def _in_any_order(self, table: Tensor, bags: Bags) -> Tensor | None:
        """The product with a sparse matrix of ones, which copies no row, if that is exact."""
        if not self.may_ignore_order(table) or bags.weights is not None:
            return None
        _silence_sparse_warning()
        ones, shape = table.new_ones(len(bags.rows)), (bags.size, len(table))
        matrix = torch.sparse_csr_tensor(*bags[:2], ones, shape, check_invariants=False)
        values = torch.sparse.mm(matrix, table.detach(), self._reduce)
        lengths = bags.offsets.diff()
        is_exact = self._is_exact(filled(values.abs(), lengths, 1), table)
        return filled(values, lengths, self._op.fill) if is_exact else None

    def _is_exact(self, sizes: Tensor, table: Tensor) -> bool:
        """Whether order cannot matter to results of these `sizes`. It does among NaNs and zeros."""
        least = float(sizes.min())
        is_known = self._without_negative_zero and self._without_negative_zero() is table
        if least == 0 and not is_known:
            self._needs_order = bool(bits(table).min() == bits_of(-0.0, table.dtype))
            self._without_negative_zero = weakref.ref(table)
        self._needs_order |= math.isnan(least)
        return not self._needs_order


@functools.cache
def _silence_sparse_warning() -> None:
    """torch warns once that its sparse tensors are in beta, which is no concern of our users'."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.zeros(1, 1, device=HOST).to_sparse_csr()


def _in_order(op: BagExtreme, table: Tensor, bags: Bags) -> tuple[Tensor, Tensor | None]:
    """The values, bit for bit, and any winners."""
    batches, shape = Batches(table, bags), (bags.size, table.shape[1])
    values = scratch.dense(table, shape, table.dtype)
    bits(values)[: batches.empty] = constant(op.fill, values)
    winners = scratch.dense(table, shape, torch.int32) if op.keeps_winners else None
    for own, rows, cells, weights in batches:
        if weights is not None:
            cells = (cells * weights).to(cells.dtype).masked_fill_(weights == 0, 0)
        values[own], tap = _first_best(cells, op.reducer)
        if winners is not None:
            torch.gather(rows, 1, tap, out=winners[own])
    if winners is None:
        return batches.unsorted(values), None
    winners[: batches.empty] = -1
    return batches.unsorted(values), batches.unsorted(winners)


def _first_best(cells: Tensor, reducer: Reducer) -> tuple[Tensor, Tensor]:
    """Along dimension 1 of `cells`, which it may overwrite: the winning value, and its place."""
    if not (cells.is_floating_point() and trusts("max_pool", cells.device)):
        keys, is_nan, _ = keys_of(cells, reducer)
        tap = keys.argmax(1, keepdim=True)
        if is_nan is not None:  # The last NaN wins.
            taps = torch.arange(cells.shape[1], device=cells.device)[:, None]
            tap = torch.maximum(tap, (is_nan * taps).amax(1, keepdim=True))
        return bits(cells).gather(1, tap)[:, 0].view(cells.dtype), tap[:, 0]
    # torch's channels_last kernel has our rules for ties and for NaN.
    image = (cells.neg_() if reducer.prefers_least else cells)[:, :, None].permute(0, 3, 1, 2)
    best, tap = torch.ops.aten.max_pool2d_with_indices(image, (cells.shape[1], 1))
    return (best.neg_() if reducer.prefers_least else best)[:, :, 0, 0], tap[:, :, 0, 0]
