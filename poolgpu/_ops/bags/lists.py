"""Windows that lie where a tensor says, as lists of cells.

A *bag* is such a window, as in `torch.nn.EmbeddingBag`: a list of *entries*, each a cell's
row-major number over the pooled axes, perhaps with a weight. It is the same for all planes, so the
engines lay each cell's planes side by side as one *row*, and reduce whole rows.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._ops.geometry.window import Window
from poolgpu._ops.records import Record

Ranges = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""The function `ranges` below, or export's version of it."""


def offsets_of(counts: Tensor) -> Tensor:
    """The running totals of `counts`, from 0 up to their sum."""
    # Not by `pad`, which on MPS spoils rows of 2**16 integers.
    return torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=counts.dtype)])


def ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Joins the ranges of `counts[i]` numbers from `starts[i]` into one list.

    Returns the `i` that each number came from, and the numbers.
    """
    owners = torch.repeat_interleave(counts)
    shifts = starts - counts.cumsum(0, dtype=counts.dtype) + counts
    numbers = torch.arange(len(owners), dtype=counts.dtype, device=counts.device)
    return owners, numbers.add_(shifts.index_select(0, owners))


class Entries(NamedTuple):
    """A sparse matrix in COO form. Within a bag, the order of the entries breaks ties."""

    bags: Tensor
    rows: Tensor
    weights: Tensor | None = None

    def transposed(self) -> "Entries":
        return Entries(self.rows, self.bags, self.weights)

    def at(self, index: Tensor | slice) -> "Entries":
        weights = None if self.weights is None else self.weights[index]
        return Entries(self.bags[index], self.rows[index], weights)

    def grouped(self, count: int) -> "Bags":
        """As `count` bags. The sort is stable, which fixes the order of each sum."""
        order = self.bags.sort(stable=True).indices
        weights = None if self.weights is None else self.weights.index_select(0, order)
        lengths = self.bags.bincount(minlength=count).int()
        return Bags(offsets_of(lengths), self.rows.index_select(0, order), weights)


class Bags(NamedTuple):
    """The same in CSR form, in int32: bag `i` has the entries `offsets[i] : offsets[i + 1]`."""

    offsets: Tensor
    rows: Tensor
    weights: Tensor | None = None
    divisors: Tensor | None = None
    """What each bag's sum is divided by."""

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self if each is not None)

    def part(self, start: int, stop: int) -> "Bags":
        if (start, stop) == (0, self.size):
            return self
        first, last = int(self.offsets[start]), int(self.offsets[stop])
        return Bags(
            self.offsets[start : stop + 1] - first,
            self.rows[first:last],
            None if self.weights is None else self.weights[first:last],
            None if self.divisors is None else self.divisors[start:stop],
        )

    def levels(self, most: int) -> list["Bags"]:
        """A tree of bags of at most `most` entries. Each level pools the previous one's results."""
        lengths = self.offsets.diff()
        if int(lengths.max()) <= most:
            return [self]
        parts = (lengths + (most - 1)) // most
        owners, numbers = ranges(torch.zeros_like(parts), parts)
        starts = self.offsets.index_select(0, owners) + numbers * most
        first = Bags(torch.cat([starts, self.offsets[-1:]]), self.rows, self.weights)
        rows = torch.arange(len(starts), dtype=torch.int32, device=starts.device)
        return [first, *Bags(offsets_of(parts), rows, None, self.divisors).levels(most)]


class BagPlacement(Record):
    """How an operand, called `places`, says where the windows lie."""

    def check(self, places: Tensor, window: Window) -> None:
        """Refuses `places` with bad values. The host waits for them once."""
        raise NotImplementedError

    def faults(self, places: Tensor, window: Window) -> Tensor:
        """A mask that is true somewhere if `check` would refuse `places`, made without a wait."""
        raise NotImplementedError

    def example(self, places: Tensor, window: Window) -> Tensor:
        """Valid values to stand in for a meta tensor `places`, so that a call can be planned."""
        raise NotImplementedError

    def entries(self, places: Tensor, window: Window, ranges: Ranges) -> Entries:
        """All the entries, with weights in float64, by ops that export at symbolic sizes."""
        raise NotImplementedError

    def bags(
        self, places: Tensor, window: Window, transposed: bool, dtype: torch.dtype
    ) -> Iterator[Bags]:
        """All the bags in order, a bounded part at a time, with weights in `dtype`.

        If `transposed`, each cell has a bag, which lists once each window that holds the cell.
        """
        raise NotImplementedError


def as_rows(x: Tensor, rank: int) -> Tensor:
    """A view of `x` with its `rank` pooled axes first, and then at least one plane dimension."""
    x = x if x.dim() > rank else x[None]
    planes = x.dim() - rank  # The older ONNX exporter crashes on a negative dimension here.
    return x.permute(*range(planes, x.dim()), *range(planes))


def rows_at(cells: Tensor, rank: int, rows: Tensor) -> Tensor:
    """A copy of some rows of what `as_rows` gave."""
    index = []
    for size in reversed(cells.shape[1:rank]):
        index.append(rows % size)
        rows = rows // size
    return cells[(rows, *reversed(index))]


def row_views(
    cells: Tensor, rank: int, start: int, rows: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs of views, `(target, source)`, for copying `rows` into `cells` from row `start` on.

    `cells` is what `as_rows` gave. It cannot be flattened as a view, hence the several pairs.
    """
    step = math.prod(cells.shape[1:rank])
    while len(rows):
        at, rest = divmod(start, step)
        if rest or len(rows) < step:
            count = min(len(rows), step - rest)
            yield from row_views(cells[at], rank - 1, rest, rows[:count])
        else:
            count = len(rows) // step * step
            view = cells[at : at + count // step]
            yield view, rows[:count].view(view.shape)
        start, rows = start + count, rows[count:]
