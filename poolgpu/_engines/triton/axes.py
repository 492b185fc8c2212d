"""One pooled axis in a kernel: which *sources* a *target* gathers.

Going forward, a target is a window and its sources are cells. In a transpose, a target is a cell
and its sources are the windows that cover it, so nothing is added atomically.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, cast
from poolgpu._engines.triton.frame import Divider, Site, divider
from poolgpu._ops.geometry.window import Axis, PaddingMode, Window, ceil_div
from poolgpu._ops.padding import period_of

REPEATING = ("reflect", "replicate", "circular", "symmetric")
"""The modes whose padding repeats cells."""


class Reach(NamedTuple):
    """One source of a target, with the fields of a `Site`."""

    cell: Number
    tap: Number = 0
    is_real: Number = True
    is_padding: Number = False


Walk = Callable[[Number], Reach]
"""Gives a target's source at each step."""


def reached(site: Site, reaches: list[Reach], tap_strides: tuple[Number, ...] = ()) -> Site:
    """The source that lies at one reach along each axis."""
    is_real, is_padding = True, False
    for each in reaches:
        is_real, is_padding = is_real & each.is_real, is_padding | each.is_padding
    tap = sum(each.tap * stride for each, stride in zip(reaches, tap_strides, strict=False))
    cells = tuple([each.cell for each in reaches])
    return site._replace(cells=cells, is_real=is_real, is_padding=is_padding, tap=tap)


@dataclass(frozen=True)
class Line:
    """As it is, an axis that a pass leaves alone."""

    def walk(self, target: Number) -> Walk:
        return lambda step: Reach(target)


@dataclass(frozen=True)
class Whole(Line):
    size: Number
    transposed: bool

    def walk(self, target: Number) -> Walk:
        if self.transposed:
            return lambda step: Reach(0, target)
        return lambda step: Reach(step, step, step < self.size)


@dataclass(frozen=True)
class Adaptive(Line):
    size: Divider
    out: Divider
    dtype: torch.dtype
    """Holds the product of the two."""
    transposed: bool

    def bounds(self, window: Number) -> tuple[Number, Number]:
        """A window's first cell, and the one after its last."""
        return self._scaled(window, self.size, self.out)

    def _scaled(self, at: Number, times: Divider, over: Divider) -> tuple[Number, Number]:
        product = cast(at, self.dtype) * times.size
        ends = over.split(product)[0], over.split(product + times.size - 1)[0] + 1
        return ends[0].to(torch.int32), ends[1].to(torch.int32)

    def walk(self, target: Number) -> Walk:
        if not self.transposed:
            start, stop = self.bounds(target)
            return lambda step: Reach(start + step, step, start + step < stop)
        start, stop = self._scaled(target, self.out, self.size)
        return lambda step: Reach(
            start + step, target - self.bounds(start + step)[0], start + step < stop
        )


@dataclass(frozen=True)
class Sliding(Line):
    """A *place* counts cells from the first one, and so is negative in the padding before it."""

    size: Number
    out: Number
    kernel: Number
    stride: int
    dilation: int
    begin: Number
    end: Number
    mode: PaddingMode | None
    period: Number
    is_padding_long: bool
    """Whether the padding holds more than one period."""
    inner_taps: range
    """Those that land on a cell in every window, at any size."""

    def walk(self, target: Number) -> Walk:
        def reach(step: Number) -> Reach:
            position = target * self.stride + step * self.dilation
            if isinstance(step, int) and step in self.inner_taps:
                return Reach(position - self.begin, step)
            return self.source(position)._replace(tap=step)

        return reach

    def source(self, position: Number) -> Reach:
        """What lies so far from the first window's first tap."""
        place = position - self.begin
        is_cell = tl.is_index(place, self.size)
        if self.mode is None:
            return Reach(place, 0, is_cell)
        is_real = tl.is_index(position, self.begin + self.size + self.end)
        if self.mode == "constant":
            return Reach(place, 0, is_real, tl.not_(is_cell))
        return Reach(self._repeated_cell(place), 0, is_real)

    def target(self, position: Number) -> Reach:
        """The target whose first tap lies at that position, if there is one."""
        target = position // self.stride
        return Reach(target, 0, (position % self.stride == 0) & (target < self.out))

    def _repeated_cell(self, place: Number) -> Number:
        if self.mode == "replicate":
            return tl.clamp(place, 0, self.size - 1)
        period = self.period
        if self.is_padding_long:
            place = tl.where(place < 0, period - 1 - (-1 - place) % period, place % period)
        else:
            place = place + tl.where(place < 0, period, tl.where(place < period, 0, -period))
        return place if self.mode == "circular" else tl.minimum(place, self._mirrored(place))

    def _mirrored(self, place: Number) -> Number:
        return self.period - int(self.mode == "symmetric") - place


@dataclass(frozen=True)
class Covering(Sliding):
    """The transpose of `Sliding`. Its targets are places.

    Seen through `source` and `target`, it is a sliding window of stride 1 with its taps reversed,
    over windows that lie a stride apart with nothing between them.
    """

    steps_by_tap: bool
    """Whether it tries each tap, and not only each window that is near enough."""

    def walk(self, target: Number) -> Walk:
        def by_tap(step: Number) -> Reach:
            first = target + self.begin - step * self.dilation
            return self._window_at(first)._replace(tap=step)

        def by_window(step: Number) -> Reach:
            window, tap = last - step, phase + step * self.stride
            is_tap = self.kernel % self.stride == 0 or tap < self.kernel
            return Reach(window, tap, is_tap & tl.is_index(window, self.out))

        last, phase = Divider(self.stride).split(target + self.begin)
        return by_tap if self.steps_by_tap else by_window

    def source(self, position: Number) -> Reach:
        return self._window_at(position + self.begin - (self.kernel - 1) * self.dilation)

    def target(self, position: Number) -> Reach:
        return Reach(position, 0, position < self.size)

    def _window_at(self, first: Number) -> Reach:
        window, phase = Divider(self.stride).split(first)
        return Reach(window, 0, (phase == 0) & tl.is_index(window, self.out))

    def images(self, cell: Number) -> tuple[Number, Callable[[Number], Number]]:
        """How many places hold `cell`, itself included, and a function that gives each."""
        if self.mode == "replicate":
            low = tl.where(cell == 0, -self.begin, cell)
            high = tl.where(cell == self.size - 1, cell + self.end, cell)
            return high - low + 1, lambda number: low + number

        def copies(place: Number) -> tuple[Number, Number]:
            first = (place + self.begin) % self.period - self.begin
            return first, (self.size + self.end - 1 - first + self.period) // self.period

        first, count = copies(cell)
        if self.mode == "circular":
            return count, lambda number: first + number * self.period
        mirrored, more = copies(self._mirrored(cell))
        # A reflection has no second copy of the cells at its ends.
        return (
            count + tl.where(mirrored == first, 0, more),
            lambda number: (
                tl.where(number < count, first, mirrored - count * self.period)
                + number * self.period
            ),
        )


def line_of(window: Window, axis: Axis, transposed: bool = False) -> Line:
    """For an axis of `window.trimmed()`. Only what follows no size is compiled in."""
    if is_whole(window):
        return Whole(Given(axis.size), transposed)
    if window.placement == "adaptive":
        dtype = torch.int64 if (axis.size + 2) * (axis.out + 2) >= 2**30 else torch.int32
        return Adaptive(divider(axis.size), divider(axis.out), dtype, transposed)
    return sliding_line(window, axis, transposed)


def sliding_line(window: Window, axis: Axis, transposed: bool = False) -> Sliding:
    mode, follows_size = window.padding_mode, window.sizing.startswith("same") and axis.stride > 1
    period = period_of(axis.size, mode) if mode in REPEATING and mode != "replicate" else 0
    # How far the last window may reach past the last cell. With `floor`, that follows no size.
    last = (axis.out - 1) * axis.stride - axis.begin + axis.span - axis.size
    past = max(axis.end, last) if window.sizing == "floor" else axis.span
    fields = (
        *(Given(axis.size), Given(axis.out), axis.kernel, axis.stride, axis.dilation),
        *(Given(axis.begin) if follows_size else axis.begin, Given(axis.end), mode, Given(period)),
        max(axis.begin, axis.end) > period > 0,
        range(ceil_div(axis.begin, axis.dilation), axis.kernel - ceil_div(past, axis.dilation)),
    )
    return Covering(*fields, steps_by_tap(window, axis)) if transposed else Sliding(*fields)


def is_whole(window: Window) -> bool:
    return window.trimmed().is_whole()


def steps_by_tap(window: Window, axis: Axis) -> bool:
    return axis.dilation > 1 or window.footprint is not None


def steps_of(window: Window, axis: Axis, transposed: bool) -> int:
    """The most sources that a walk along `line_of` has to try."""
    if window.placement == "adaptive":
        sources, targets = (axis.out, axis.size) if transposed else (axis.size, axis.out)
        return ceil_div(sources, targets) + bool(sources % targets)
    if transposed and is_whole(window):
        return 1
    if transposed and not steps_by_tap(window, axis):
        return ceil_div(axis.kernel, axis.stride)
    return axis.kernel


def reach_of(window: Window) -> int:
    """A bound on the positions that kernels compute, which go a little past the last window."""
    return max(2 * (a.size + abs(a.begin) + a.span) + 8 * a.stride for a in window.axes)
