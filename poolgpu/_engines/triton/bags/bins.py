"""Reduces the bins of boxes. A thread takes several channels of one bin, in either layout."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton.bags.plans import Tensors, replay
from poolgpu._engines.triton.bags.reducers import Total, extreme_for
from poolgpu._engines.triton.bags.sides import Bin, Boxes, Rule, placed
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number, cast
from poolgpu._engines.triton.frame import Frame, Tiles, vector_for
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._ops.bags.boxes import Bins
from poolgpu._ops.bags.ops import BagOp, BagSum
from poolgpu._ops.tensors import working_dtype

_ITEMS = 32
"""A program runs for as long as its largest bin takes, so it is one warp."""
_BYTES = 32
"""Of the planes that share a thread's weights, where the channels are not innermost."""


class _Entry(NamedTuple):
    """A cell, along the axes so far."""

    cells: tuple[Number, ...]
    weight: Number
    is_real: Number

    def then(self, other: "_Entry") -> "_Entry":
        cells, weight = self.cells + other.cells, self.weight * other.weight
        return _Entry(cells, weight, self.is_real & other.is_real)


def _steps(rule: Rule, bin: Bin) -> Number:
    return (bin.runs() * (2 - rule.is_average) if rule.has_runs else bin.count).to(torch.int32)


def _entries(rule: Rule, dtype: torch.dtype, bin: Bin, step: Number) -> list[_Entry]:
    """A run's mean is that of its middle, and its greatest term is at one of its two ends."""
    is_real = step < _steps(rule, bin)
    if not rule.is_sampled:
        return [_Entry((bin.first.to(torch.int32) + step,), 1, is_real)]
    sample, share = step.to(torch.float64), bin.side.share.to(dtype) if rule.is_average else 1
    if rule.has_runs and rule.is_average:
        start, stop = bin.run(sample)
        sample, share = (start + stop - 1) * 0.5, (stop - start).to(dtype) * share
    elif rule.has_runs:
        start, stop = bin.run((step >> 1).to(torch.float64))
        sample, is_real = tl.where(step & 1 == 0, start, stop - 1), is_real & (stop > start)
    position = bin.position(sample)
    below = position.to(torch.int32)
    above, rest = tl.minimum(below + 1, bin.last_cell.to(torch.int32)), position - below
    pairs = (below, 1 - rest), (above, rest)
    return [_Entry((cell,), weight.to(dtype) * share, is_real) for cell, weight in pairs]


_Loop = tuple[Number, Callable[[Number], list[_Entry]]]
"""How many steps it takes, and the entries at each."""


def _over_rows(rule: Rule, slices: _Loop, rows: _Loop) -> _Loop:
    """A volume's first two loops as one, which takes one slice at a time, to compile quickly."""

    def entries(step: Number) -> list[_Entry]:
        number = step // rows[0]
        first, *others = slices[1](number >> 1 if rule.is_sampled else number)
        for other in others:
            pairs = [(*each.cells, each.weight) for each in (first, other)]
            cell, weight = tl.either(number & 1 == 0, *pairs)
            first = _Entry((cell,), weight, first.is_real)
        return [first.then(each) for each in rows[1](step % rows[0])]

    return slices[0] * rows[0] * (1 + rule.is_sampled), entries


@dataclass(frozen=True)
class _Several(Reducer):
    """So many states of another reducer, end to end."""

    inner: Reducer
    count: int

    def identity(self) -> State:
        return self.inner.identity() * self.count

    def combine(self, a: State, b: State) -> State:
        return sum(map(self.inner.combine, _split(a, self.count), _split(b, self.count)), ())

    def total(self, count: Number, term: Callable[[Number], State]) -> State:
        if not self.inner.has_taps:
            return super().total(count, term)
        return tl.loop(count, self.identity(), lambda at, state: self.combine(state, term(at)))


def _split(state: State, count: int) -> list[State]:
    size = len(state) // count
    return [state[at : at + size] for at in range(0, len(state), size)]


def reduce_bins(tiles: Tiles, boxes: Boxes, reducer: Reducer) -> None:
    site, rule = tiles.site(), boxes.rule
    box, *numbers = site.cells
    site = site._replace(is_item=site.is_item & (box < boxes.count))
    bins = [boxes.bin(box, axis, number, site.is_item) for axis, number in enumerate(numbers)]
    entries_of = functools.partial(_entries, rule, reducer.dtype)
    loops: list[_Loop] = [
        (tl.over_tile("max", _steps(rule, bin)), functools.partial(entries_of, bin)) for bin in bins
    ]
    if len(loops) == 3:
        loops[:2] = [_over_rows(rule, *loops[:2])]

    def term(entry: _Entry) -> State:
        # A weight of 0 would turn an infinity into NaN.
        source = site._replace(cells=entry.cells, is_real=entry.is_real & (entry.weight > 0))
        value = source.read("x") * entry.weight
        if not reducer.has_taps:
            return (value,)
        return tl.either(entry.is_real, (value, boxes.number(*entry.cells)), reducer.identity())

    def over(axis: int, entries: list[_Entry]) -> State:
        """For each of the `entries` so far, a state over the remaining axes."""
        if axis == len(loops):
            return sum(map(term, entries), ())
        count, entries_at = loops[axis]

        def step(number: Number) -> State:
            later = entries_at(number)
            states = over(axis + 1, [entry.then(each) for entry in entries for each in later])
            groups = [_split(group, len(later)) for group in _split(states, len(entries))]
            return sum([functools.reduce(reducer.combine, group) for group in groups], ())

        return _Several(reducer.dtype, reducer, len(entries)).total(count, step)

    state = over(0, [_Entry((boxes.extent(box, 0, site.is_item),), 1, True)])
    if reducer.has_taps:
        # An empty bin gives 0. So does a sample that is too far from the image to be listed.
        is_zero = state[1] < 0
        for bin in bins if rule.is_sampled else ():
            is_zero = is_zero | ((bin.count + 0.5) * bin.side.share < 1) & (state[0] < 0)
        state = tl.either(is_zero, (cast(0, reducer.dtype), -1), state)
    if "result1" in site.views and tiles.vector > 1:
        # Winners have their planes innermost. Told so, Triton stores whole sectors of them.
        site = site._replace(views=site.views | {"result1": site.views["result1"]._replace(lane=1)})
    reducer.emit(state, site, False)


def _reduce(tensors: Tensors, bins: Bins, rank: int, is_sum: bool) -> None:
    x, outs = tensors["x"], tensors["result0"].shape[-rank:]
    boxes = placed(bins, tensors.pop("table"), x.shape[1 - rank :], outs[1:])
    reducer = Total(working_dtype(x.dtype)) if is_sum else extreme_for(x.dtype, False)
    channels_last = x.shape[-rank - 1] > 1 and x.stride(-rank - 1) == 1
    vector = _BYTES // reducer.dtype.itemsize
    frame = Frame(tensors, rank, channels_last, vector_for(x.dtype), most_planes=vector)
    frame.launch(reduce_bins, outs, boxes, reducer, shape=(_ITEMS,), warps=1)


def reduce(op: BagOp, x: Tensor, table: Tensor) -> list[Tensor]:
    (images, count, *_), rank, results = op.window.axes[0], len(op.sizes), op.new_results(x)
    tensors = {"x": x, "table": table, **{f"result{at}": y for at, y in enumerate(results)}}
    form = op.placement, rank, isinstance(op, BagSum)
    replay(_reduce, form, tensors, -rank, images=images, boxes=count)
    return results
