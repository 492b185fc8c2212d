"""How a kernel's threads find their cells, in tensors of any strides and any size.

A kernel's *items* are numbered as a result lies in memory: by the planes, then the pooled axes, and
last the channels if those are innermost. A program takes consecutive items, so small planes fill it
too.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, Shape, Value, cast
from poolgpu._engines.triton.launch import launch
from poolgpu._ops.geometry.window import ceil_div
from poolgpu._ops.tensors import bits_dtype

THREADS = 128
"""Of a program with four warps."""
WIDE = 2**31 - 2**16
"""From here on a kernel counts in 64 bits. The margin is for the last program's spare items."""


def power_of_two(count: int) -> int:
    """The least that is `count` or more."""
    return 1 << (count - 1).bit_length()


def given(number: int) -> Any:
    return Given(number, torch.int32 if abs(number) < 2**31 else torch.int64)


class Divider(NamedTuple):
    """Divides by a `Given` size with a product and a shift, where a division takes 20 steps."""

    size: Number
    multiplier: Number = None
    shift: Number = None

    def split(self, number: Number) -> tuple[Number, Number]:
        """`divmod`, of a number that is not negative."""
        if self.multiplier is None or not isinstance(number, Value) or number.dtype != torch.int32:
            return number // self.size, number % self.size
        word = number.to(torch.uint32)
        high = tl.call("umulhi", word, self.multiplier.to(torch.uint32))
        quotient = ((high + word) >> self.shift.to(torch.uint32)).to(torch.int32)
        return quotient, number - quotient * self.size


def divider(size: int) -> Divider:
    if size >= 2**31:
        return Divider(given(size))
    shift = (size - 1).bit_length()
    multiplier = (((1 << shift) - size) << 32) // size + 1
    return Divider(Given(size), Given((multiplier + 2**31) % 2**32 - 2**31), Given(shift))


def unravel(number: Number, dividers: Sequence[Divider]) -> list[Number]:
    """The coordinates of a row-major `number`, given the size of each dimension but the first."""
    coordinates = []
    for each in reversed(dividers):
        number, rest = each.split(number)
        coordinates.append(rest)
    return [number, *reversed(coordinates)]


class View(NamedTuple):
    """A tensor in a kernel. Its strides count `unit`s, which shows that loads are aligned."""

    pointer: Any
    planes: tuple[Number, ...]
    axes: tuple[Number, ...]
    """Empty for a tensor with one value for each plane."""
    unit: int
    lane: Number
    """The stride between the channels of one item."""
    padding: Number
    """What constant padding holds."""


class Site(NamedTuple):
    """A tile of cells, or of windows, at which a kernel reads and writes its tensors by name."""

    views: dict[str, View]
    planes: tuple[Number, ...]
    cells: tuple[Number, ...]
    """The coordinate along each pooled axis."""
    lane: Number
    is_item: Number
    """False for the spare items of the last program."""
    is_real: Number = True
    """False outside the tensor, unless that is constant padding."""
    is_padding: Number = False
    """True in constant padding."""
    tap: Number = 0
    """The row-major number, in its window, of the tap that led here."""
    count: Number = None
    """The cells that a window has been found to hold, if they were counted."""

    def offset(self, name: str) -> Number:
        view = self.views[name]
        pairs = *zip(self.planes, view.planes, strict=True), *zip(self.cells, view.axes)  # noqa: B905
        return sum(at * stride for at, stride in pairs) * view.unit + self.lane * view.lane

    def read(self, name: str, as_bits: bool = False, other: float = 0) -> Value:
        """Half types come as float32. Where the site is not real, it gives `other`."""
        view = self.views[name]
        if not view.axes:
            return tl.load(view.pointer, self.offset(name), self.is_item)
        is_stored = self.is_item & self.is_real & tl.not_(self.is_padding)
        value = tl.load(self._pointer(name, as_bits), self.offset(name), is_stored, other)
        return tl.where(self.is_padding & self.is_real, cast(view.padding, value.dtype), value)

    def write(self, name: str, value: Number, as_bits: bool = False) -> None:
        pointer = self._pointer(name, as_bits)
        tl.store(pointer, self.offset(name), value, self.is_item & self.is_real)

    def is_kept(self) -> Number:
        """Whether the site is real, and not dropped by the tensor `mask`, if there is one."""
        if "mask" not in self.views:
            return self.is_real
        kept = self.read("mask")
        return self.is_real & (kept if kept.dtype == torch.bool else kept != 0)

    def _pointer(self, name: str, as_bits: bool) -> tl.Pointer:
        pointer = self.views[name].pointer
        return pointer.view(bits_dtype(pointer.dtype)) if as_bits else pointer


class Tiles(NamedTuple):
    """A kernel's first argument. A tile has items along `axis`.

    An item's `vector` of channels lies along the tile's last side if they are innermost in memory,
    and otherwise along its first.
    """

    views: dict[str, View]
    dividers: tuple[Divider, ...]
    count: Number
    shape: Shape
    axis: int
    vector: int
    rank: int
    has_channels: bool

    def site(self) -> Site:
        """The program's items."""
        first = tl.program_id().to(self.count.dtype) * self.shape[self.axis]
        return self.site_of(first + tl.arange(self.shape, self.axis))

    def site_of(self, item: Number) -> Site:
        at = unravel(item, self.dividers)
        channels = [at.pop()] if self.has_channels else []
        side = len(self.shape) - 1 if self.has_channels else 0
        lane = tl.arange(self.shape, side) if self.vector > 1 else 0
        planes, cells = (*at[: -self.rank], *channels), tuple(at[-self.rank :])
        return Site(self.views, planes, cells, lane, item < self.count)


class Frame:
    """The tensors of a launch, by name. All have the same planes, and then `rank` axes or none.

    An item is `vector` neighbouring channels, which share the work of finding their cells. If they
    are innermost, one instruction loads them, and there are at most `most_vector`. Otherwise there
    are at most `most_planes`. `reach` is the greatest number, other than an offset, that the
    kernel computes.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        rank: int,
        channels_last: bool,
        most_vector: int = 1,
        reach: int = 0,
        paddings: Mapping[str, Number] | None = None,
        most_planes: int = 1,
    ) -> None:
        self.tensors, self.rank, self.reach = tensors, rank, reach
        self.paddings = {"mask": 1, **(paddings or {})}
        self.planes = max((x.shape for x in tensors.values()), key=len)[:-rank]
        self.has_channels = channels_last and bool(self.planes)
        self.channels = self.planes[-1] if self.has_channels else 1
        most = most_vector if self.has_channels else most_planes
        self.vector = math.gcd(math.prod(self.planes[-1:]), most)
        self._groups = self._merged_planes()
        # Triton would spread a vector that it cannot load at once over threads, and each of those
        # would find the cells of several items.
        while self.has_channels and not all(map(self._holds_vectors, tensors.values())):
            self.vector //= 2

    @property
    def is_across(self) -> bool:
        """Whether enough channels lie side by side to fill a memory transaction."""
        return self.channels >= 8

    def _holds_vectors(self, x: Tensor) -> bool:
        steps = _strides(x)
        lane = steps.pop(len(self.planes) - 1)
        is_aligned = not (x.data_ptr() % 16 or any(step % self.vector for step in steps))
        return self.vector == 1 or lane == 0 or (lane == 1 and is_aligned)

    def _merged_planes(self) -> list[tuple[int, int]]:
        """The size and the last dimension of each run of outer dimensions that acts as one."""
        groups: list[tuple[int, int]] = []
        for dim, size in enumerate(self.planes[: len(self.planes) - self.has_channels]):
            if size > 1 and groups and self._follows(groups[-1][1], dim):
                groups[-1] = groups[-1][0] * size, dim
            elif size > 1 or dim == 0:  # So that a batch of 1 has the same runs as any other.
                groups.append((size, dim))
        return groups or [(1, 0)]

    def _follows(self, outer: int, dim: int) -> bool:
        return all(x.stride(outer) == x.stride(dim) * x.shape[dim] for x in self.tensors.values())

    def _view(self, name: str, index: torch.dtype) -> View:
        x, first = self.tensors[name], len(self.planes)
        strides = _strides(x)
        outer = [strides[dim] if size > 1 else 0 for size, dim in self._groups]
        axes, lane = strides[first:], strides[first - 1] if self.has_channels else 0
        unit = self.vector if lane == 1 else 1

        def passed(step: int) -> Given:
            return Given(step // unit, index)

        planes: list[Number] = list(map(passed, outer))
        steps: list[Number] = list(map(passed, axes))
        # Only the innermost stride is compiled in, since it alone follows no size.
        if self.has_channels:
            planes.append(lane if lane <= 1 else passed(lane))
        elif axes and axes[-1] <= 1:
            steps[-1] = 1 if x.shape[-1] == 1 else axes[-1]
        within: Number = lane if self.vector > 1 else 0
        if self.vector > 1 and not self.has_channels:
            within, planes[-1] = planes[-1], passed(outer[-1] * self.vector)
        return View(x, tuple(planes), tuple(steps), unit, within, self.paddings.get(name, 0))

    def launch(
        self,
        kernel: Callable[..., None],
        extents: Sequence[int | None],
        *arguments: Any,
        shape: Shape = (4 * THREADS,),
        axis: int = 0,
        warps: int = 4,
    ) -> None:
        """Runs `kernel(tiles, *arguments)` on all the items of `self.tiles`."""
        tiles = self.tiles(extents, shape, axis)
        launch(kernel, ceil_div(tiles.count.value, shape[axis]), warps, tiles, *arguments)

    def tiles(self, extents: Sequence[int | None], shape: Shape, axis: int = 0) -> Tiles:
        """For so many items along each pooled axis.

        An extent of None is 1, whatever the input's size. A tile has that `shape`, and then the
        vector if there is one.
        """
        sizes: list[Any] = [size for size, _ in self._groups] + list(extents)
        if not self.has_channels:
            sizes[len(self._groups) - 1] //= self.vector
        dividers = [Divider(1) if size is None else divider(size) for size in sizes[1:]]
        if self.has_channels:
            sizes.append(self.channels // self.vector)
            dividers.append(divider(self.channels // self.vector))
        count = math.prod([size or 1 for size in sizes])
        largest = max(count, self.reach, *map(_last_offset, self.tensors.values()))
        index = torch.int64 if largest >= WIDE else torch.int32
        if self.vector > 1 and self.has_channels:
            shape = *shape, self.vector
        elif self.vector > 1:
            shape, axis = (self.vector, *shape), axis + 1
        return Tiles(
            {name: self._view(name, index) for name in self.tensors},
            tuple(dividers),
            Given(count, index),
            shape,
            axis,
            self.vector,
            self.rank,
            self.has_channels,
        )


def _strides(x: Tensor) -> list[int]:
    return [step if size > 1 else 0 for size, step in zip(x.shape, x.stride(), strict=True)]


def _last_offset(x: Tensor) -> int:
    return sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))


def vector_for(dtype: torch.dtype) -> int:
    """The cells in the widest load."""
    return 16 // max(dtype.itemsize, 2)
