"""Each target reads its own sources: small windows, and those that hardly overlap.

A few sources are unrolled. There a thread makes several targets down a column, and since equal
expressions are computed once, it reduces each row only once. Many sources are shared by a team of
threads in a loop.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from poolgpu._engines.triton import axes
from poolgpu._engines.triton.axes import Covering, Line, Reach, Sliding, Walk, reached
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number, Value, cast
from poolgpu._engines.triton.frame import (
    THREADS,
    Divider,
    Site,
    Tiles,
    divider,
    given,
    unravel,
    vector_for,
)
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._engines.triton.tables import table
from poolgpu._engines.triton.traversals.passes import MOST_LOADS, MOST_UNROLLED, Pass, follows_size
from poolgpu._ops.geometry.footprint import grid
from poolgpu._ops.geometry.window import binomial_weights, ceil_div

_CODE = 1600
"""About the most instructions that a thread's unrolled sources may take."""
_AHEAD = 4
"""The loads that a thread of a team has in flight."""


class _Gathering(NamedTuple):
    reducer: Reducer
    lines: tuple[Line, ...]
    transposed: bool
    tap_strides: tuple[Number, ...]
    weights: tuple[Any, ...]
    """For each axis of a blur: its weights, or a table of them."""

    def weighed(self, state: State, axis: int, tap: Number) -> State:
        """`state`, as seen from the window of which it is that `tap` along one axis."""
        state = self.reducer.moved(state, tap * self.tap_strides[axis])
        if not self.weights:
            return state
        weights, dtype = self.weights[axis], state[0].dtype
        if isinstance(weights, tl.Pointer):
            return (state[0] * tl.load(weights, tl.minimum(tap, 255)),)
        weight = cast(weights[0], dtype)
        for at, other in enumerate(weights[1:], 1):
            weight = tl.where(tap == at, cast(other, dtype), weight)
        return (state[0] * weight,)

    def fetch(self, target: Site, reaches: list[Reach]) -> State:
        return self.reducer.fetch(reached(target, reaches, self.tap_strides), not self.transposed)

    def over_images(
        self,
        target: Site,
        gather: Callable[[Site, list[Walk]], State],
        walks: tuple[Walk, ...] = (),
    ) -> State:
        """In a transpose, a cell also gathers for each place in the padding that repeats it."""
        if len(walks) == len(self.lines):
            return gather(target, list(walks))
        line, cell = self.lines[len(walks)], target.cells[len(walks)]
        if not has_images(line):
            return self.over_images(target, gather, (*walks, line.walk(cell)))
        assert isinstance(line, Covering)
        count, place = line.images(cell)

        def add(number: Value, before: State) -> State:
            image = target._replace(is_item=target.is_item & (number < count))
            state = self.over_images(image, gather, (*walks, line.walk(place(number))))
            return tl.either(number < count, self.reducer.combine(before, state), before)

        most = tl.over_tile("max", tl.where(target.is_item, count, 0))
        return tl.loop(most, self.reducer.identity(), add)


def has_images(line: Line) -> bool:
    return isinstance(line, Covering) and line.mode in axes.REPEATING


def unrolled(
    tiles: Tiles,
    how: _Gathering,
    steps: tuple[tuple[int, ...], ...],
    row_axis: int,
    rows: int,
    row_count: Number,
    is_looped: bool,
) -> None:
    """A target has a source at each of the `steps`. If they are many, it loops along `row_axis`."""

    def gather(
        target: Site, walks: list[Walk], steps: Any = steps, reaches: tuple[Reach, ...] = ()
    ) -> State:
        axis = len(reaches)
        if axis == len(walks):
            return how.fetch(target, list(reaches))
        groups = {at: [*some] for at, some in itertools.groupby(steps, lambda each: each[axis])}

        def row(step: Number, some: list) -> State:
            if (reach := walks[axis](step)).is_real is False:
                return identity
            return how.weighed(gather(target, walks, some, (*reaches, reach)), axis, reach.tap)

        if is_looped and axis == row_axis:
            return tl.loop(len(groups), identity, lambda at, old: combine(old, row(at, groups[0])))
        states = [state for each in groups.items() if (state := row(*each)) is not identity]
        return functools.reduce(combine, states or [identity])

    first, made = tiles.site(), []
    identity, combine = how.reducer.identity(), how.reducer.combine
    for row in range(rows):
        cells = list(first.cells)
        cells[row_axis] = cells[row_axis] * rows + row
        target = first._replace(cells=tuple(cells))
        state = how.over_images(target, gather)
        made.append((state, target._replace(is_real=row == 0 or cells[row_axis] < row_count)))
    for state, target in made:  # No load has to wait behind a store.
        how.reducer.emit(state, target, how.transposed)


def looped(
    tiles: Tiles,
    how: _Gathering,
    dividers: tuple[Divider, ...],
    count: Number,
    parts: Divider,
    share: Number,
    team_side: int,
) -> None:
    """A target's `count` steps may go in `parts`, which lie side by side along the first axis.

    In a tile, the team lies on the side before the items (-1) or on the one after them (1).
    """
    reducer, team_axis, site = how.reducer, tiles.axis + team_side, tiles.site()
    team = tiles.shape[team_axis]
    first, part = parts.split(site.cells[0])
    start = part * share + tl.arange(tiles.shape, team_axis)
    stop = tl.minimum(part * share + share, count)
    ahead = _AHEAD if reducer.cost * tiles.vector * _AHEAD <= _CODE // 4 else 1

    def gather(target: Site, walks: list[Walk]) -> State:
        def source(number: Number) -> State:
            steps = unravel(number, dividers)
            reaches = [walk(step) for walk, step in zip(walks, steps, strict=True)]
            reaches[0] = reaches[0]._replace(is_real=reaches[0].is_real & (number < stop))
            state = how.fetch(target, reaches)
            for axis, reach in enumerate(reaches):
                state = how.weighed(state, axis, reach.tap)
            return state

        def turn(number: Number) -> State:
            states = [source(start + (number * ahead + at) * team) for at in range(ahead)]
            return functools.reduce(reducer.combine, states)

        return reducer.total((share + team * ahead - 1) // (team * ahead), turn)

    state = how.over_images(site._replace(cells=(first, *site.cells[1:])), gather)
    reducer.emit(tl.reduce(state, tiles.shape, team_axis, reducer.merge), site, how.transposed)


def steps_of(each: Pass) -> list[int]:
    return [axes.steps_of(each.window, axis, each.transposed) for axis in each.window.axes]


def is_unrolled(each: Pass) -> bool:
    window = each.window
    if window.footprint is not None:
        return window.taps <= MOST_UNROLLED
    if follows_size(window):
        return each.transposed and max(steps_of(each)) <= 2 and len(window.axes) <= 5
    return math.prod(steps_of(each)) <= each.most_unrolled


def team_of(each: Pass) -> int:
    """The threads that share a target. Few sizes of team serve all sizes of window."""
    steps = math.prod(steps_of(each))
    if is_unrolled(each) or (each.frame().is_across and steps <= 255) or steps < 16:
        return 1
    return 16 if steps <= 255 else 64 if each.frame().is_across else THREADS


def gather(each: Pass, parts: int = 1, team: int | None = None) -> None:
    window, like = each.window, each.written
    weights: list = []
    for kernel in window.kernel if window.is_binomial else ():
        row = binomial_weights(kernel, 8 * each.reducer.dtype.itemsize)
        is_short = kernel <= 8
        weights.append(tuple(row) if is_short else table(row, each.reducer.dtype, like, 256))
    how = _Gathering(each.reducer, each.lines(), each.transposed, each.tap_strides, tuple(weights))
    extents: list = list(each.targets)
    if axes.is_whole(window) and not each.transposed:
        extents = [None] * len(extents)
    if is_unrolled(each) and not team:
        _launch_unrolled(each, how, extents)
        return
    steps, team = steps_of(each), team or team_of(each)
    most = _most_vector(each, 2)
    frame = each.frame(most, min(most, 4) if team <= 16 else 1)
    count = math.prod(steps)
    frame.reach = max(frame.reach, count + parts + team * _AHEAD)
    extents[0] = extents[0] if parts == 1 else each.targets[0] * parts
    threads = 2 * THREADS if team == 64 else THREADS
    # Without a vector, a thread takes several targets.
    items = threads // team * (4 if frame.vector == 1 and team == 64 else 1)
    frame.launch(
        looped,
        extents,
        how,
        tuple(map(divider, steps[1:])),
        given(count),
        Divider(1) if parts == 1 else divider(parts),
        given(ceil_div(count, parts)),
        -1 if frame.is_across else 1,
        shape=(team, items) if frame.is_across else (items, team),
        axis=int(frame.is_across),
        warps=threads // 32,
    )


def _most_vector(each: Pass, sources: int) -> int:
    vector = vector_for(each.tensors.get("x", each.written).dtype)
    while vector > 1 and vector * sources * each.reducer.cost > _CODE:
        vector //= 2
    return vector


def _launch_unrolled(each: Pass, how: _Gathering, extents: list) -> None:
    window, counts = each.window, steps_of(each)
    if window.footprint is None:
        steps = tuple(itertools.product(*map(range, counts)))
    else:
        steps = tuple(map(tuple, np.argwhere(grid(window.footprint, window.kernel)).tolist()))
    lines = list(how.lines)
    axis = next((at for at, line in enumerate(lines) if type(line) is not Line), 0)
    is_looped = window.footprint is None and len(steps) * each.loads > MOST_LOADS
    sources = len(steps) // counts[axis] if is_looped else len(steps)
    most = _most_vector(each, sources)
    frame, line, rows = each.frame(most), lines[axis], 1
    room = _CODE // (sources * each.reducer.cost * frame.vector)
    # Targets go down the first pooled axis, unless neighbouring threads lie along that.
    is_strided = axis < len(lines) - 1 or frame.is_across
    if isinstance(line, Sliding) and is_strided and not (is_looped or any(map(has_images, lines))):
        # The part of a target's sources that the one before it lacks.
        is_sharing = window.footprint is None and line.dilation == 1
        fresh = min((1 if each.transposed else line.stride) / counts[axis], 1) if is_sharing else 1
        for more in (2, 4) if frame.vector <= 2 or fresh < 0.5 else (2,):
            share = 1 + (more - 1) * fresh
            rows = more if share <= room and share * sources * each.loads <= MOST_LOADS else rows
    if rows > 1:
        # The last rows may lie past the last window, where no tap is sure to land on a cell.
        lines[axis] = replace(line, inner_taps=range(0))  # type: ignore[call-arg]
        extents[axis] = ceil_div(extents[axis], rows)
    else:
        frame = each.frame(most, min(most, 4))
    # A thread that has little to do takes several items.
    items = 4 if rows * frame.vector == 1 and room >= 16 else 1
    arguments = (
        how._replace(lines=tuple(lines)),
        steps,
        axis,
        rows,
        given(each.targets[axis]),
        is_looped,
    )
    frame.launch(unrolled, extents, *arguments, shape=(THREADS * items,))
