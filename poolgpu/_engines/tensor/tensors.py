"""Small helpers of the tensor-op engine."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.op import Op
from poolgpu._ops.tensors import bits, bits_of, constant
from poolgpu._platform.pages import on_huge_pages

F = TypeVar("F", bound=Callable[..., Tensor])

Ranges = tuple[range, ...]
"""A box: one range for each of some dimensions."""
Pitches = tuple[int, ...]
"""The strides of the pooled axes."""

_TABLES, _TABLE_BYTES = 64, 128 << 10
"""How many tables are cached, and the size of the largest."""
_tables: dict[tuple, Tensor] = {}

FEW_CELLS = 2048
"""Up to here, the number of ops matters more than their speed, even on a CPU."""


def cached_table(make: F) -> F:
    """Caches a function's small results, for calls without a tensor. Callers must only read them.

    Only the host's tables are kept: one made while a CUDA graph is captured holds no values.
    """

    @functools.wraps(make)
    def cached(*arguments: Any) -> Tensor:
        if Tensor in map(type, arguments):
            return make(*arguments)
        key = make, *arguments
        table = _tables.get(key)
        if table is None:
            table = make(*arguments)
            if strategy_of(table).has_host_memory and table.nbytes <= _TABLE_BYTES:
                if len(_tables) >= _TABLES:
                    _tables.clear()
                _tables[key] = table
        return table

    return cached  # type: ignore[return-value]


def new_results(op: Op, x: Tensor) -> list[Tensor]:
    return [on_huge_pages(result) for result in op.new_results(x)]


def part(x: Tensor, *ranges: range) -> Tensor:
    """A view of these `ranges` of the last dimensions of `x`, which may broadcast along any."""
    shape, strides, offset = list(x.shape), x.stride(), 0
    for dim in range(-min(len(shape), len(ranges)), 0):
        wanted = ranges[dim]
        if shape[dim] != 1 or not wanted:
            shape[dim] = len(wanted)
            offset += wanted.start * strides[dim] if wanted else 0
    return (
        x if tuple(shape) == x.shape else x.as_strided(shape, strides, x.storage_offset() + offset)
    )


def within(x: Tensor, ranges: Ranges, wanted: Ranges) -> Tensor:
    """The `wanted` entries of an `x` that holds those `ranges`."""
    if ranges == wanted:
        return x
    pairs = zip(ranges, wanted, strict=True)
    return part(
        x, *[range(each.start - held.start, each.stop - held.start) for held, each in pairs]
    )


def is_in_order(x: Tensor, window: Window) -> bool:
    """Whether `x`, or a larger tensor of which it is a slice, lies in memory as a result does."""
    steps = list(zip(x.shape, x.stride(), strict=True))
    if window.channels_last:
        steps.append(steps.pop(-len(window.axes) - 1))
    strides = [stride for size, stride in steps if size > 1]
    return strides[-1:] in ([], [1]) and strides == sorted(strides, reverse=True)


def resized(shape: Sequence[int], dim: int, size: int) -> list[int]:
    sizes = list(shape)
    sizes[dim] = size
    return sizes


def keep(x: Tensor, kept: Tensor | None, fill: float = 0) -> Tensor:
    """`x` where `kept` is true, bit for bit, and `fill` elsewhere."""
    if kept is None:
        return x
    words, other = bits(x), bits_of(fill, x.dtype)
    if not other:
        words = torch.mul(words, kept, out=scratch.out(words))
    elif x.numel() > FEW_CELLS and strategy_of(x).has_scalar_ops:
        ones = scratch.converted(kept, words.dtype).neg_()
        words = torch.bitwise_and(words, ones, out=scratch.out(words))
        words |= ones.bitwise_not_().bitwise_and_(other)
    else:
        words = torch.where(kept, words, constant(fill, x))
    return words if words.dtype == x.dtype else words.view(x.dtype)


def both(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    """Where `a` and `b` are true. None is true everywhere."""
    return b if a is None else a if b is None else a & b


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a dense int64 `index`, in its layout, and on all of a CPU's threads."""
    # `gather` gives whole rows to each thread.
    rows = index.as_strided((index.numel(),), (1,)).view(math.gcd(index.numel(), 64), -1)
    return table.expand(len(rows), -1).gather(1, rows).as_strided(index.shape, index.stride())


def without_missing(index: Tensor) -> tuple[Tensor, Tensor | None]:
    """`index` with 0 for each -1, and where it had no -1, unless that is everywhere."""
    if strategy_of(index).reads_values and index.amin() >= 0:
        return index, None
    return index.clamp(min=0), index >= 0


def transposed(x: Tensor, count: int, height: int, width: int) -> Tensor:
    """New memory with the transposes of the `count` matrices that lie in the memory of `x`.

    `channel_shuffle` uses vectors where `copy_` does not, though only for float32.
    """
    size = height * width
    pixels = x.as_strided((count, size, 1, 1), (size, 1, size, size))
    if x.dtype != torch.int32:
        return torch.channel_shuffle(pixels, height)
    return torch.channel_shuffle(pixels.view(torch.float32), height).view(torch.int32)


def planes_as_rows(x: Tensor, planes: Ranges, sizes: Sequence[int]) -> tuple[Tensor, Pitches]:
    """A view of the bits of some planes, each as one row, and their pitches in that."""
    x, rank = bits(part(x, *planes, *map(range, sizes))), len(sizes)
    pitches = x.stride()[-rank:]
    length = 1 + sum((size - 1) * pitch for size, pitch in zip(sizes, pitches, strict=True))
    return x.as_strided((*x.shape[:-rank], length), (*x.stride()[:-rank], 1)), pitches
