"""Reduces segments with any reducer, and spreads their values back to their cells.

A thread that took all of a long segment would keep the GPU waiting. So the places are the leaves of
a fixed tree, in which a *node* stands for 64 places, or for 64 nodes of the level below. A kernel
for each level reduces the nodes that lie within one segment. A segment then takes the fewest nodes
and places that cover it, which is under 128 of each level.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from poolgpu._engines.triton.bags.lookups import KINDS, Lookup, counts_of, lookup_of
from poolgpu._engines.triton.bags.plans import Tensors, replay
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, constant, is_number
from poolgpu._engines.triton.frame import THREADS, Frame, Site, Tiles, vector_for
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.tensors import bits_of

FAN = 64
_AHEAD = 4
"""The loads that a thread has in flight."""
_TEAM = 8
"""So many threads share a segment of few channels, so that their loads are neighbours."""

Source = Callable[[Number, Number], State]
"""From a place or a node, and whether it is real, gives its state."""


def _places(reducer: Reducer, site: Site, lookup: Lookup) -> Source:
    views = {name: view for name, view in site.views.items() if name != "state0"}

    def source(place: Number, is_real: Number) -> State:
        cell = lookup.cell(place, is_real)
        own = site._replace(views=views, cells=(cell,), is_real=is_real)
        return reducer.moved(reducer.fetch(own, True), cell)

    return source


def _nodes(reducer: Reducer, site: Site, first: Number) -> Source:
    """Those of the level that begins at `first`."""
    return lambda node, is_real: reducer.fetch(
        site._replace(cells=(first + node,), is_real=is_real), False
    )


def _reduced(
    tiles: Tiles, reducer: Reducer, source: Source, start: Number, stop: Number, gap: State = ()
) -> State:
    """Each thread's share of the sources from `start` to `stop`, less those in the `gap`."""
    low, high = gap or (0, 0)
    count, team = stop - start - (high - low), tiles.shape[tiles.axis + 1]

    def turn(number: Number, before: State) -> State:
        states = []
        for ahead in range(_AHEAD):
            at = start + tl.arange(tiles.shape, tiles.axis + 1) + (number * _AHEAD + ahead) * team
            at = at + tl.where(at < low, 0, high - low) if gap else at
            states.append(source(at, at < stop))
        return reducer.combine(before, functools.reduce(reducer.combine, states))

    turns = (tl.over_tile("max", count) + team * _AHEAD - 1) // (team * _AHEAD)
    return tl.loop(turns, reducer.identity(), turn)


def reduce_nodes(
    tiles: Tiles, reducer: Reducer, lookup: Lookup, width: Number, first: Number, below: Number
) -> None:
    """One level, whose nodes have `width` places. Its states lie from `first` on."""
    site = tiles.site()
    (node,) = site.cells
    start, stop = node * width, node * width + width
    is_whole = site.is_item & (stop <= lookup.cells.size)
    is_used = is_whole & lookup.holds(start, stop, is_whole)
    source = _places(reducer, site, lookup) if below is None else _nodes(reducer, site, below)
    state = _reduced(tiles, reducer, source, node * FAN, node * FAN + tl.where(is_used, FAN, 0))
    target = site._replace(cells=(first + node,), is_real=is_used)
    reducer.emit(tl.reduce(state, tiles.shape, tiles.axis + 1, reducer.merge), target, False)


def reduce_segments(
    tiles: Tiles, reducer: Reducer, lookup: Lookup, nodes: Number, levels: Number, fill: Number
) -> None:
    """The tree's first level has room for so many `nodes`. `fill` is an empty segment's bits."""
    site = tiles.site()
    site = site._replace(is_item=site.is_item & (site.cells[0] < lookup.segments.size))
    start, stop = lookup.bounds(site.cells[0], site.is_item)

    def level(source: Source, start: Number, stop: Number) -> State:
        """The range of the next level's nodes, and the state of the sources that those leave."""
        low = tl.minimum((start + FAN - 1) & -FAN, stop)
        high = tl.maximum(stop & -FAN, low)
        return low // FAN, high // FAN, *_reduced(tiles, reducer, source, start, stop, (low, high))

    def climb(_: Number, now: State) -> State:
        first, room, start, stop, *state = now
        start, stop, *own = level(_nodes(reducer, site, first), start, stop)
        return first + room, room // FAN, start, stop, *reducer.merge((*state,), (*own,))

    leaves = level(_places(reducer, site, lookup), start, stop)
    levels = tl.where(tl.over_tile("max", leaves[1] - leaves[0]) > 0, levels, 0)
    state = tl.loop(levels, (constant(0, torch.int32), nodes, *leaves), climb)[4:]
    state = tl.reduce(state, tiles.shape, tiles.axis + 1, reducer.merge)
    reducer.emit(state, site._replace(is_real=stop > start, count=stop - start), False)
    empty = site._replace(is_real=stop <= start)
    empty.write("result0", fill, as_bits=True)
    if "result1" in site.views:
        empty.write("result1", -1)


def _laid_out(tensors: Tensors, leader: Tensor) -> tuple[Tensors, bool]:
    """Views that have last the plane dimension which is innermost in the `leader`, if one is."""
    steps = {
        step: dim for dim, step in enumerate(leader.stride()) if step and leader.shape[dim] > 1
    }
    inner = steps[min(steps)] if steps else leader.dim() - 1
    if inner == leader.dim() - 1:
        return tensors, False
    return {name: x.movedim(inner, -2) for name, x in tensors.items()}, True


def _reduce(
    tensors: Tensors, reducer: Reducer, kind: type[Lookup], is_long: bool, fill: int
) -> None:
    lookup = lookup_of(kind, tensors)
    tensors, channels_last = _laid_out(tensors, tensors["x"])
    x, nodes = tensors["x"], tensors["x"].shape[-1] // FAN
    for at, dtype in enumerate(reducer.stored):
        planes, room = x.shape[:-1], nodes + nodes // (FAN - 1) + 2
        shape = (*planes[:-1], room, planes[-1]) if channels_last else (*planes, room)
        states = x.new_empty(shape, dtype=dtype)
        tensors[f"state{at}"] = states.mT if channels_last else states
    vector = vector_for(x.dtype if x.is_floating_point() else reducer.dtype)
    tree = {name: each for name, each in tensors.items() if not name.startswith("result")}
    tree |= {f"next{at}": tensors[f"state{at}"] for at in range(len(reducer.stored))}

    def launch(
        kernel: Callable, tensors: Tensors, count: int, is_long: bool, *rest: object
    ) -> None:
        frame = Frame(tensors, 1, channels_last, vector, most_planes=16 // reducer.dtype.itemsize)
        team = _TEAM if is_long and not frame.is_across else 1
        frame.launch(kernel, [count], reducer, lookup, *rest, shape=(THREADS // team, team))

    levels, first, below = 0, 0, None
    while count := x.shape[-1] // (width := FAN ** (levels + 1)):
        launch(reduce_nodes, tree, count, True, Given(width), Given(first), below)
        levels, first, below = levels + 1, first + count, Given(first)
    count = tensors["result0"].shape[-1]
    numbers = Given(nodes), Given(levels), Given(fill, torch.int64)
    launch(reduce_segments, tensors, count, is_long, *numbers)


def reduce(
    op: BagOp, reducer: Reducer, operands: Tensors, places: Tensor, into: Sequence[Tensor] = ()
) -> list[Tensor]:
    """The op's results, or others `into`. The reducer reads the `operands`, of which one is `x`."""
    (axis,), kind = op.window.axes, KINDS[type(op.placement)]
    results = [*into] or op.new_results(operands["x"])
    tensors = operands | kind.tables(places, True)
    tensors |= {f"result{at}": result for at, result in enumerate(results)}
    is_long, fill = axis.size >= _TEAM * axis.out, bits_of(op.fill, results[0].dtype)
    form = reducer.unordered(), kind, is_long, fill
    replay(_reduce, form, tensors, -1, **counts_of(axis))
    return results


def spread_segments(tiles: Tiles, reducer: Reducer, lookup: Lookup, is_counted: bool) -> None:
    site = tiles.site()
    (cell,) = site.cells
    site = site._replace(is_item=site.is_item & (cell < lookup.cells.size))
    count, owner = lookup.owners(cell, site.is_item)

    def source(number: Number) -> State:
        segment, is_real = owner(number)
        own = site._replace(cells=(segment,), is_real=is_real, tap=cell)
        if is_counted:
            start, stop = lookup.bounds(segment, is_real)
            own = own._replace(count=stop - start)
        return reducer.fetch(own, False)

    is_one = is_number(count, 1)
    state = source(0) if is_one else reducer.total(tl.over_tile("max", count), source)
    reducer.emit(state, site, True)


def _spread(tensors: Tensors, reducer: Reducer, kind: type[Lookup], is_counted: bool) -> None:
    lookup = lookup_of(kind, tensors)
    tensors, channels_last = _laid_out(tensors, result := tensors["result0"])
    # An item has several vectors of channels, to repay the search for its segment.
    frame = Frame(tensors, 1, channels_last, 16, most_planes=8)
    shape = (THREADS * max(4 // frame.vector, 1),)
    frame.launch(spread_segments, result.shape[-1:], reducer, lookup, is_counted, shape=shape)


def spread(
    op: BagOp, reducer: Reducer, operands: Tensors, places: Tensor, is_counted: bool = False
) -> list[Tensor]:
    """A transpose. If `is_counted`, each source has the `count` of its segment's cells."""
    (axis,), kind, results = (
        op.window.axes,
        KINDS[type(op.placement)],
        op.new_results(operands["x"]),
    )
    tensors = operands | kind.tables(places, is_counted) | {"result0": results[0]}
    replay(_spread, (reducer, kind, is_counted), tensors, -1, **counts_of(axis))
    return results
