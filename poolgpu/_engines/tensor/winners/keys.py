"""Integers in the order in which cells win, and in the order of their places.

A cell's *key* compares as its value does. Its *priority* breaks ties: it is higher for an earlier
cell, and 0 off the tensor or under a mask. It counts down as the taps of any window count up, so a
window's winner is its first tap's priority less the winning cell's.
"""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import Ranges, cached_table
from poolgpu._engines.tensor.traversal.patches import Patch
from poolgpu._engines.tensor.traversal.runs import numbers, window_starts
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.tensors import along, bits, bits_of, bounds, result_strides


class Keys(NamedTuple):
    keys: Tensor
    is_nan: Tensor | None = None
    """None if there is sure to be no NaN."""
    is_exact: bool = True
    """Whether `values_of` gives each cell back, which takes no NaN and no negative zero."""


@functools.cache
def nan_key(dtype: torch.dtype) -> int:
    """The key of every NaN, which is above all others."""
    return bits_of(math.inf, dtype) + 1


def keys_of(x: Tensor, reducer: Reducer) -> Keys:
    """Signed integers as wide as `x`, of which the greatest belongs to the cell that must win."""
    words = bits(x)
    limits = torch.iinfo(words.dtype)
    if not x.is_floating_point():
        flips = _flips(x.dtype, reducer)
        return Keys(words ^ flips if flips else words)
    keys = torch.bitwise_and(words, limits.max, out=scratch.out(words))
    # A look at the cells spares the work on NaN, for most data.
    is_plain = x.numel() and strategy_of(x).reads_values and int(keys.amax()) < nan_key(x.dtype)
    if not reducer.is_absolute:
        keys.mul_(torch.sign(words, out=scratch.out(words)))
    if reducer.prefers_least:
        keys.neg_()
    if is_plain:
        return Keys(keys, None, reducer.is_absolute or int(words.amin()) != limits.min)
    is_nan = x.isnan()
    return Keys(keys.masked_fill_(is_nan, nan_key(x.dtype)), is_nan, False)


def narrowed(keys: Tensor, *dtypes: torch.dtype) -> Tensor:
    """`keys` in the first of `dtypes` that holds them, if the host may look. Labels are small."""
    if not (dtypes[0].itemsize < keys.itemsize and keys.numel() and strategy_of(keys).reads_values):
        return keys
    low, high = bounds(keys)
    fitting = (each for each in dtypes if max(~low, high) <= torch.iinfo(each).max)
    return scratch.converted(keys, next(fitting, keys.dtype))


def values_of(keys: Tensor, reducer: Reducer, dtype: torch.dtype) -> Tensor:
    """The inverse of `keys_of`, where that is exact."""
    if not dtype.is_floating_point:
        flips = _flips(dtype, reducer)
        return (keys ^ flips if flips else keys).view(dtype)
    keys = -keys if reducer.prefers_least else keys
    return (keys & torch.iinfo(keys.dtype).max).mul_(keys.sign()).view(dtype)


def empty_key(reducer: Reducer, dtype: torch.dtype) -> int:
    """The key of what an empty window gives, unless the reducer takes absolute values."""
    if dtype.is_floating_point:
        return 1 - nan_key(dtype)
    return bits_of(reducer.empty(dtype), dtype) ^ _flips(dtype, reducer)


def _flips(dtype: torch.dtype, reducer: Reducer) -> int:
    """The bits of an integer that its key has inverted."""
    sign = 0 if dtype.is_signed else -(1 << 8 * dtype.itemsize - 1)
    return ~sign if reducer.prefers_least else sign


class Priorities(NamedTuple):
    """The priorities of the cells that some windows read. The first of those is at `origins`."""

    window: Window
    origins: tuple[int, ...]
    top: int
    """The priority at the origin, and the highest."""

    def of_cells(
        self, patch: Patch, kept: Tensor | None, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """For all of a patch's entries, to which they broadcast."""
        if kept is None:
            return self._of_all(patch._replace(planes=()), dtype, device)
        real = self._at([numbers(each, device) for each in patch.real]).to(dtype)
        return patch.padded(real * kept, 0, dtype)

    @cached_table
    def of_first_taps(
        self, outs: Ranges, starts: Tensor | None, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """For some windows, modulo the range of `dtype`. They broadcast to the windows."""
        firsts = [
            window_starts(self.window, d, outs[d], starts, device) for d in range(-len(outs), 0)
        ]
        return self._at(firsts).to(dtype)

    @cached_table
    def of_plane(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        """For each cell of a plane, in a row, modulo the range of `dtype`."""
        return self._at([numbers(range(n), device) for n in self.window.sizes]).to(dtype).flatten()

    @cached_table
    def _of_all(self, patch: Patch, dtype: torch.dtype, device: torch.device) -> Tensor:
        real = self._at([numbers(each, device) for each in patch.real])
        return patch._replace(window=self.window._replace(channels_last=False)).padded(
            real, 0, dtype
        )

    def _at(self, places: list[Tensor]) -> Tensor:
        """`top` less each place's row-major number, in rows as long as the kernel's."""
        axes = self.window.axes
        radixes = result_strides([axis.kernel for axis in axes], 1, False)
        shifts = zip(axes, self.origins, radixes, strict=True)
        total: Any = self.top + sum(
            origin * radix for a, origin, radix in shifts if a.dilation == 1
        )
        for dim in range(-1, -len(axes) - 1, -1):
            steps, dilation = places[dim], axes[dim].dilation
            steps = steps if dilation == 1 else (steps - self.origins[dim]) // dilation
            total = torch.rsub(
                along(steps, dim) if steps.dim() == 1 else steps, total, alpha=radixes[dim]
            )
        return total


@functools.lru_cache(maxsize=512)
def priorities(window: Window, outs: Ranges) -> Priorities:
    """For some windows of a trimmed `window`."""
    origins, top = [], 0
    for axis, each in zip(window.axes, outs, strict=True):
        if window.placement == "sliding":
            origins.append(each.start * axis.stride - axis.begin)
            last = (len(each) - 1) * axis.stride // axis.dilation + axis.kernel - 1
        else:
            origins.append(0)
            last = axis.size - 1
        top = top * axis.kernel + last
    return Priorities(window, tuple(origins), top + 1)
