"""How a kernel finds a segment's cells, and a cell's segments.

Each segment is a range of *places*. A place is a cell, except that an index has its cells sorted by
segment first. No value in the tensors can lead a kernel out of bounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton.bags.plans import Tensors, late
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number, constant
from poolgpu._ops.bags.segments import Index, Lengths, Offsets, Spans
from poolgpu._ops.geometry.window import Axis


class Owner(NamedTuple):
    segment: Number
    is_real: Number


Owners = tuple[Number, Callable[[Number], Owner]]
"""How many segments may hold a cell, and a function that gives each."""


class Count(NamedTuple):
    size: Number
    bits: Number


def _search(table: tl.Pointer, count: Count, *limits: Number) -> State:
    """For each limit, how many of the `count` sorted entries are less."""

    def halve(step: Number, found: State) -> State:
        half = (count.size >> step) + 1 >> 1
        pairs = zip(found, limits, strict=True)
        return tuple(
            [tl.where(tl.load(table, n + half - 1) < limit, n + half, n) for n, limit in pairs]
        )

    return tl.loop(count.bits, (constant(0, torch.int32),) * len(limits), halve)


def _within(start: Number, stop: Number, cells: Number) -> State:
    stop = tl.clamp(stop, 0, cells)
    return tl.clamp(start, 0, stop).to(torch.int32), stop.to(torch.int32)


class ByLengths(NamedTuple):
    cells: Count
    segments: Count
    ends: Any

    @staticmethod
    def tables(lengths: Tensor, needs_bounds: bool) -> Tensors:
        return {"ends": lengths.cumsum(0)}

    def bounds(self, segment: Number, is_live: Number) -> State:
        """The first place of a segment, and the one after its last."""
        start = tl.load(self.ends, segment - 1, is_live & (segment > 0))
        return _within(start, tl.load(self.ends, segment, is_live), self.cells.size)

    def cell(self, place: Number, is_live: Number) -> Number:
        return place

    def holds(self, start: Number, stop: Number, is_live: Number) -> Number:
        """Whether one segment has all of these places, which exist where `is_live`."""
        return tl.load(self.ends, *self._owner(start, is_live)) >= stop

    def owners(self, cell: Number, is_live: Number) -> Owners:
        owner = self._owner(cell, is_live)
        return 1, lambda _: owner

    def _owner(self, cell: Number, is_live: Number) -> Owner:
        (segment,) = _search(self.ends, self.segments, cell + 1)
        return Owner(segment, is_live & (segment < self.segments.size))


class ByOffsets(ByLengths):
    @staticmethod
    def tables(offsets: Tensor, needs_bounds: bool) -> Tensors:
        return {"ends": offsets[1:].clone()}


class ByIndex(NamedTuple):
    cells: Count
    segments: Count
    entries: Any
    keys: Any = None
    """The entries, sorted."""
    order: Any = None

    @staticmethod
    def tables(index: Tensor, needs_bounds: bool) -> Tensors:
        """The sort is stable, which fixes the order of each sum."""
        tables = {"entries": index.contiguous()}
        if needs_bounds:
            tables["keys"], tables["order"] = index.int().sort(stable=True)
        return tables

    def bounds(self, segment: Number, is_live: Number) -> State:
        start, stop = _search(self.keys, self.cells, segment, segment + 1)
        return start, tl.where(is_live, stop, start)

    def cell(self, place: Number, is_live: Number) -> Number:
        return tl.load(self.order, place, is_live).to(torch.int32)

    def holds(self, start: Number, stop: Number, is_live: Number) -> Number:
        return tl.load(self.keys, start, is_live) == tl.load(self.keys, stop - 1, is_live)

    def owners(self, cell: Number, is_live: Number) -> Owners:
        entry = tl.load(self.entries, cell, is_live)
        owner = Owner(entry.to(torch.int32), is_live & tl.is_index(entry, self.segments.size))
        return 1, lambda _: owner


class BySpans(NamedTuple):
    """Spans may overlap, and come in any order."""

    cells: Count
    segments: Count
    spans: Any
    keys: Any
    """Twice each start, sorted, plus 1 unless the span is empty. So empty ones are passed over."""
    order: Any
    reaches: Any
    """In that order, the furthest end so far."""

    @staticmethod
    def tables(spans: Tensor, needs_bounds: bool) -> Tensors:
        starts, lengths = spans.unbind(1)
        keys, order = lengths.sign().add_(starts, alpha=2).sort(stable=True)
        reaches = (starts + lengths).index_select(0, order).cummax(0).values
        return {"spans": spans.contiguous(), "keys": keys, "order": order, "reaches": reaches}

    def bounds(self, segment: Number, is_live: Number) -> State:
        row = segment.to(torch.int64) * 2
        start = tl.load(self.spans, row, is_live)
        return _within(start, start + tl.load(self.spans, row + 1, is_live), self.cells.size)

    def cell(self, place: Number, is_live: Number) -> Number:
        return place

    def holds(self, start: Number, stop: Number, is_live: Number) -> Number:
        (first,) = _search(self.reaches, self.segments, stop)
        exists = is_live & (first < self.segments.size)
        return exists & (tl.load(self.keys, first, exists) >> 1 <= start)

    def owners(self, cell: Number, is_live: Number) -> Owners:
        (first,) = _search(self.reaches, self.segments, cell + 1)
        (after,) = _search(self.keys, self.segments, cell * 2 + 2)
        count = tl.where(is_live, after - first, 0)

        def owner(number: Number) -> Owner:
            segment = tl.load(self.order, first + number, number < count).to(torch.int32)
            return Owner(segment, cell < self.bounds(segment, number < count)[1])

        return count, owner


Lookup = ByLengths | ByIndex | BySpans
KINDS: dict[type, type[Lookup]] = {Lengths: ByLengths, Index: ByIndex, Spans: BySpans}
KINDS[Offsets] = ByOffsets


def lookup_of(kind: type[Lookup], tensors: Tensors) -> Lookup:
    """Takes its tables out of a plan's `tensors`."""
    tables = [tensors.pop(name, None) for name in kind._fields[2:]]
    cells, segments = (Count(late(name), late(f"bits_of_{name}")) for name in kind._fields[:2])
    return kind(cells, segments, *tables)


def counts_of(axis: Axis) -> dict[str, int]:
    """The numbers that a lookup gets at each call."""
    counts = {"cells": axis.size, "segments": axis.out}
    return counts | {f"bits_of_{name}": count.bit_length() for name, count in counts.items()}
