"""Gathers the rows of bags in dense blocks, and sums them where torch has no kernel for that."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import keep
from poolgpu._ops.bags.lists import Bags
from poolgpu._ops.tensors import bits

_WASTED_BYTES = 256 << 10
"""Padding of this size costs as much as one more batch."""


class Batches:
    """Bags of about one length, which are gathered as one block.

    A short bag repeats its last entry, which changes neither its result nor its winner. Results are
    made in the order of the lengths, with the empty bags first.
    """

    def __init__(self, table: Tensor, bags: Bags) -> None:
        lengths, self._order = bags.offsets.diff().short().sort(stable=True)
        self._starts, self._lasts = bags.offsets[self._order][:, None], (lengths - 1)[:, None]
        counts = lengths.bincount().tolist()
        self._taps = torch.arange(len(counts), dtype=torch.int32, device=table.device)
        row_bytes = table.shape[1] * table.itemsize
        most = strategy_of(table).tile_bytes // row_bytes
        self.empty, self._table, self._bags = counts[0], table, bags
        self._runs = list(_runs(counts, most, _WASTED_BYTES // row_bytes))

    def __iter__(self) -> Iterator[tuple[slice, Tensor, Tensor, Tensor | None]]:
        """Each batch's place among the results, and its entries' row numbers, cells and weights.

        Those have the shape `(bags, entries, ...)`. The next batch overwrites the cells.
        """
        table, bags = self._table, self._bags
        most = max([(own.stop - own.start) * length for own, length in self._runs], default=0)
        room = bits(scratch.dense(table, (most, table.shape[1]), table.dtype))
        for own, length in self._runs:
            entries = torch.minimum(self._taps[:length], self._lasts[own]).add_(self._starts[own])
            rows = bags.rows.index_select(0, entries.view(-1))
            cells = torch.index_select(bits(table), 0, rows, out=room[: len(rows)])
            cells = cells.view(table.dtype).view(*entries.shape, -1)
            weights = None if bags.weights is None else bags.weights[entries][:, :, None]
            yield own, rows.view_as(entries), cells, weights

    def is_own(self, batch: slice, length: int) -> Tensor:
        """Which of a batch's entries are not there only to fill a short bag."""
        return self._taps[:length] <= self._lasts[batch]

    def unsorted(self, results: Tensor) -> Tensor:
        """The results in the order of the bags."""
        numbers = torch.arange(len(results), device=results.device)
        places = torch.empty_like(numbers).index_copy_(0, self._order, numbers)
        return bits(results).index_select(0, places).view(results.dtype)


def _runs(counts: Sequence[int], most: int, most_padding: int) -> Iterator[tuple[slice, int]]:
    """Cuts sorted bags, `counts[n]` of which have `n` entries, into batches of up to `most`."""
    start = stop = counts[0]
    longest = padding = 0
    for length, count in enumerate(counts):
        while length and count:
            padding += (stop - start) * (length - longest)
            room = max(most // length, 1) - (stop - start)
            if stop > start and (room <= 0 or padding > most_padding):
                yield slice(start, stop), longest
                start, padding = stop, 0
                continue
            longest, stop, count = length, stop + min(room, count), max(count - room, 0)
    if stop > start:
        yield slice(start, stop), longest


def gathered_sums(table: Tensor, bags: Bags) -> Tensor:
    """The weighted sum of each bag's rows. Integers give int64."""
    dtype = table.dtype if table.is_floating_point() else torch.int64
    batches, sums = Batches(table, bags), table.new_zeros(bags.size, table.shape[1], dtype=dtype)
    for own, rows, cells, weights in batches:
        terms = cells.to(dtype) if weights is None else cells.to(dtype).mul_(weights)
        sums[own] = keep(terms, batches.is_own(own, rows.shape[1])[:, :, None]).sum(1)
    return batches.unsorted(sums)
