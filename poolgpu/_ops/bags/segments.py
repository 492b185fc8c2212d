"""Places windows as segments of one axis."""

from collections.abc import Iterator

import torch
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._ops.bags.lists import BagPlacement, Bags, Entries, Ranges, offsets_of, ranges
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.tensors import bounds, is_outside
from poolgpu._platform.recorders import live


class Segments(BagPlacement):
    """A subclass gives the entries."""

    def bags(
        self, places: Tensor, window: Window, transposed: bool, dtype: torch.dtype
    ) -> Iterator[Bags]:
        entries = self.entries(places.int(), window, ranges)
        if transposed:
            yield entries.transposed().grouped(window.sizes[0])
        else:
            yield entries.grouped(window.outs[0])

    def lengths(self, places: Tensor, window: Window) -> Tensor:
        """The number of cells in each segment."""
        raise NotImplementedError


def _numbers(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def _even_edges(window: Window) -> Tensor:
    (axis,) = window.axes
    return torch.arange(axis.out + 1, device="cpu") * axis.size // max(axis.out, 1)


def _in_one_each(segments: Tensor) -> Bags:
    """The transposed bags, if each cell lies in just one segment."""
    return Bags(_numbers(len(segments) + 1, segments), segments)


class Lengths(Segments):
    """`places` holds the length of each segment. They lie end to end, and fill the axis."""

    def check(self, places: Tensor, window: Window) -> None:
        (size,), lengths = window.sizes, places.cpu().numpy()
        for length in (lengths.min(), lengths.max()) if len(lengths) else ():
            if not 0 <= length <= size:
                raise ArgumentError(
                    f"lengths holds {length}: each must be at least 0, and they must add up to "
                    f"{size}, the size of the pooled axis"
                )
        if (total := int(lengths.sum())) != size:
            raise ArgumentError(
                f"lengths adds up to {total}: it must add up to {size}, the size of the pooled axis"
            )

    def faults(self, places: Tensor, window: Window) -> Tensor:
        (size,) = window.sizes
        return is_outside(places, size + 1).any() | (places.sum() != size)

    def example(self, places: Tensor, window: Window) -> Tensor:
        return _even_edges(window).diff()

    def entries(self, places: Tensor, window: Window, ranges: Ranges) -> Entries:
        return Entries(*ranges(places.cumsum(0) - places, places))

    def bags(
        self, places: Tensor, window: Window, transposed: bool, dtype: torch.dtype
    ) -> Iterator[Bags]:
        (size,), lengths = window.sizes, places.int()
        if transposed:
            yield _in_one_each(torch.repeat_interleave(lengths, output_size=size))
        else:
            yield Bags(offsets_of(lengths), _numbers(size, lengths))

    def lengths(self, places: Tensor, window: Window) -> Tensor:
        return places


class Offsets(Lengths):
    """`places` holds where each segment starts, and then the size of the axis."""

    def check(self, places: Tensor, window: Window) -> None:
        if (is_wrong := self.faults(offsets := places.cpu(), window)).any():
            at = int(is_wrong.nonzero()[0])
            raise ArgumentError(
                f"offsets holds {int(offsets[at])} at position {at}: they must start at 0, never "
                f"fall, and end at {window.sizes[0]}, the size of the pooled axis"
            )

    def faults(self, places: Tensor, window: Window) -> Tensor:
        zero = places.new_zeros(1)
        least = torch.cat([zero, places[:-1]])
        most = torch.cat([zero, torch.zeros_like(places[1:]) + live(window.sizes[0])])
        is_short = torch.cat([torch.zeros_like(places[1:]), zero + live(window.sizes[0])]) > places
        return (places < least) | (places > most) | is_short

    def example(self, places: Tensor, window: Window) -> Tensor:
        return _even_edges(window)

    def entries(self, places: Tensor, window: Window, ranges: Ranges) -> Entries:
        return super().entries(self.lengths(places, window), window, ranges)

    def bags(
        self, places: Tensor, window: Window, transposed: bool, dtype: torch.dtype
    ) -> Iterator[Bags]:
        return super().bags(self.lengths(places, window), window, transposed, dtype)

    def lengths(self, places: Tensor, window: Window) -> Tensor:
        return places[1:] - places[:-1]


class Index(Segments):
    """`places` holds the segment of each cell."""

    def check(self, places: Tensor, window: Window) -> None:
        (size,) = window.outs
        for index in bounds(places) if len(places) else ():
            if not 0 <= index < size:
                raise ArgumentError(
                    f"index holds {index}: each entry must be at least 0 and less than "
                    f"size={size}, the number of segments"
                )

    def faults(self, places: Tensor, window: Window) -> Tensor:
        return is_outside(places, live(window.outs[0]))

    def example(self, places: Tensor, window: Window) -> Tensor:
        (axis,) = window.axes
        return torch.arange(axis.size, device="cpu") * axis.out // max(axis.size, 1)

    def entries(self, places: Tensor, window: Window, ranges: Ranges) -> Entries:
        return Entries(places, _numbers(places.shape[0], places))

    def bags(
        self, places: Tensor, window: Window, transposed: bool, dtype: torch.dtype
    ) -> Iterator[Bags]:
        if transposed:
            yield _in_one_each(places.int())
            return
        lengths = self.lengths(places, window).int()
        yield Bags(offsets_of(lengths), self.order(places, window.outs[0]).int())

    @staticmethod
    def order(index: Tensor, size: int) -> Tensor:
        """The cells, sorted stably. A CPU sorts by digits, so narrow keys are quicker."""
        return (index.short() if size <= 1 << 15 else index.int()).sort(stable=True).indices

    def lengths(self, places: Tensor, window: Window) -> Tensor:
        return places.bincount(minlength=window.outs[0])


class Spans(Segments):
    """`places` holds each segment's start and length. A jagged tensor's items may leave gaps."""

    APART = "only a sum, mean, max or min with no mask takes items that share cells"

    @staticmethod
    def overlaps(places: Tensor) -> Tensor:
        """Whether any two share a cell. If none do, sorted starts and ends take turns."""
        starts = places[:, 0] * (places[:, 1] > 0).long()
        return (starts.sort()[0][1:] < (starts + places[:, 1]).sort()[0][:-1]).long().sum() > 0

    def check(self, places: Tensor, window: Window) -> None:
        (size,), spans = window.sizes, places.cpu()
        if (is_wrong := self.faults(spans, window)).any():
            at = int(is_wrong.nonzero()[0])
            start, length = spans[at].tolist()
            raise ArgumentError(
                f"input has {length} cells from cell {start} as its item {at}: "
                f"each item must lie within the {size} cells of its values"
            )

    def faults(self, places: Tensor, window: Window) -> Tensor:
        starts, lengths = places.unbind(1)
        return (starts < 0) | (lengths < 0) | (lengths > window.sizes[0] - starts)

    def example(self, places: Tensor, window: Window) -> Tensor:
        edges = _even_edges(window)
        return torch.stack([edges[:-1], edges.diff()], 1)

    def entries(self, places: Tensor, window: Window, ranges: Ranges) -> Entries:
        return Entries(*ranges(places[:, 0], self.lengths(places, window)))

    def lengths(self, places: Tensor, window: Window) -> Tensor:
        return places[:, 1].contiguous()
