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
from poolgpu._ops.tensors import along, bits, bits_of, result_strides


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


class Priorities:
    """The priorities of the cells that the windows `outs` of a trimmed `window` read."""

    def __init__(self, window: Window, outs: Ranges) -> None:
        self.window, self._outs, self._origins, top = window, outs, [], 0
        for axis, each in zip(window.axes, outs, strict=True):
            origin, last = 0, axis.size - 1
            if window.placement == "sliding":
                origin = each.start * axis.stride - axis.begin
                last = (len(each) - 1) * axis.stride // axis.dilation + axis.kernel - 1
            self._origins.append(origin)
            top = top * axis.kernel + last
        self.top = top + 1
        """The highest priority, which is that of the first cell read, at `_origins`."""

    @cached_table
    def of_cells(
        self, box: Ranges, real: Ranges, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """For a `box` of one plane, modulo the range of `dtype`. Off its `real` part they are 0."""
        patch = Patch(self.window._replace(channels_last=False), (), box, real)
        places = [along(numbers(each, device), dim) for dim, each in enumerate(real, -len(real))]
        return patch.padded(self._at(places), 0, dtype)

    @cached_table
    def of_first_taps(
        self, starts: Tensor | None, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """For the windows, to which they broadcast, modulo the range of `dtype`."""
        axes = enumerate(self._outs, -len(self._outs))
        firsts = [window_starts(self.window, dim, outs, starts, device) for dim, outs in axes]
        return self._at(firsts).to(dtype)

    def _at(self, places: list[Tensor]) -> Tensor:
        """`top` less each place's row-major number, in rows as long as the kernel's."""
        axes = self.window.axes
        radixes = result_strides([axis.kernel for axis in axes], 1, False)
        shifts = zip(axes, self._origins, radixes, strict=True)
        total: Any = self.top + sum(first * radix for a, first, radix in shifts if a.dilation == 1)
        for dim in range(-1, -len(axes) - 1, -1):
            steps, dilation = places[dim], axes[dim].dilation
            steps = steps if dilation == 1 else (steps - self._origins[dim]) // dilation
            total = torch.rsub(steps, total, alpha=radixes[dim])
        return total


priorities = functools.lru_cache(maxsize=512)(Priorities)
