"""Max and min, and the indices of the cells that they pick. Both find the greatest of *keys*."""

import math

import torch
from torch import Tensor

from poolgpu._export import aten
from poolgpu._export.traversal import State, traversal
from poolgpu._export.windows import Windows, along, may_be_empty, number, padded, presence


def _least_int64(like: Tensor) -> Tensor:
    return torch.full([1], -9223372036854775807 - 1, dtype=torch.int64, device=like.device)


def as_keys(x: Tensor) -> Tensor:
    """`x` in the same order, as float32, float64 or int64, for which every runtime has kernels."""
    if x.element_size() < 4:
        return x.float()
    if x.is_floating_point():
        return x
    return x.long() ^ _least_int64(x) if x.dtype == torch.uint64 else x.long()


def from_keys(keys: Tensor, x: Tensor) -> Tensor:
    if x.dtype == torch.uint64:
        keys = keys ^ _least_int64(x)
    return keys if keys.dtype == x.dtype else keys.to(x.dtype)


def reversed_keys(keys: Tensor) -> Tensor:
    """Keys in the opposite order. The least integer has no negative."""
    return -keys if keys.is_floating_point() else -1 - keys


def integer_range(x: Tensor) -> tuple[int, int]:
    """The least and the greatest value of a dtype below 64 bits. A script has no `torch.iinfo`."""
    count = 2 if x.dtype == torch.bool else 1 << 8 * x.element_size()
    low = -(count // 2) if x.is_signed() else 0
    return low, low + count - 1


def _bottom(x: Tensor, keys: Tensor, least: bool) -> Tensor:
    """The lowest key, which an empty window gets. For the `least` cell, keys are reversed."""
    if x.is_floating_point():
        return number(-math.inf, keys)
    if x.element_size() == 8:
        return _least_int64(x)
    low, high = integer_range(x)
    return reversed_keys(number(high, keys)) if least else number(low, keys)


def empty_extreme(x: Tensor, least: bool) -> Tensor:
    """What max gives for an empty window of `x`, or if `least`, min."""
    bottom = _bottom(x, as_keys(number(0, x)), least)
    return from_keys(reversed_keys(bottom) if least else bottom, x)


def keyed(x: Tensor, w: Windows, mask: Tensor | None, least: bool) -> tuple[Tensor, Tensor]:
    """The padded keys, of which the greatest wins, and the key of a cell that does not count."""
    keys, value = as_keys(x), w.value
    bottom = _bottom(x, keys, least)
    if value is not None:
        value = reversed_keys(as_keys(value)) if least else as_keys(value)
    keys = reversed_keys(keys) if least else keys
    keys = keys if mask is None else torch.where(mask, keys, bottom)
    return padded(keys, w, bottom, value), bottom


def first(found: Tensor, dim: int) -> Tensor:
    """The index of the first true value along `dim`."""
    return found.float().argmax(dim, keepdim=True)


def _winner(keys: Tensor, is_real: Tensor | None, dim: int) -> Tensor:
    """The tap along `dim` of the last NaN, or else of the first of the greatest keys."""
    if not keys.is_floating_point():
        best = keys == keys.gather(dim, keys.argmax(dim, keepdim=True))
        return first(best if is_real is None else best & is_real, dim)
    is_nan = keys.isnan()
    best = keys == keys.amax(dim, keepdim=True)
    best = best if is_real is None else best & is_real
    tap = along(torch.arange(keys.size(dim), device=keys.device), keys.dim() - 1 - dim)
    return torch.where(is_nan, tap + 2, best.long()).argmax(dim, keepdim=True)


def _picked(state: State, dim: int) -> State:
    """A state is the keys and, if indices are wanted, the `cell_numbers`."""
    tap = _winner(state[0], state[1] > -2 if len(state) > 1 else None, dim)
    return [each.gather(dim, tap).squeeze(dim) for each in state]


_winners = traversal(_picked)


def _greatest(keys: Tensor, w: Windows, bottom: Tensor) -> Tensor:
    """The greatest of each window's `padded` keys."""
    if keys.is_floating_point() and aten.takes_padded(w):
        return aten.maximum(keys, w, True, False)[0]
    if w.kind != "global" or not keys.is_floating_point():
        return _winners([keys], [bottom], w)[0]
    for dim in range(keys.dim() - 1, keys.dim() - 1 - len(w.axes), -1):
        keys = keys.max(dim, keepdim=True)[0]  # `amax` would share the gradient among equal cells.
    return keys


def unless_empty(y: Tensor, empty: Tensor, w: Windows, mask: Tensor | None) -> Tensor:
    """The results `y`, with `empty` for each window that holds no cell."""
    if mask is None and not may_be_empty(w):
        return y
    zero = torch.zeros([1], dtype=torch.float32, device=y.device)
    return torch.where(_greatest(presence(zero, w, mask, False), w, zero) > 0, y, empty)


def cell_numbers(x: Tensor, w: Windows, mask: Tensor | None) -> Tensor:
    """Each `padded` cell's index: -1 for constant padding, and -2 if the cell does not count."""
    index = torch.zeros((), dtype=torch.int64, device=x.device)
    for a in w.axes:
        index = index.unsqueeze(-1) * a.size + torch.arange(a.size, device=x.device)
    absent = number(-2, index)
    index = index if mask is None else torch.where(mask, index, absent)
    return padded(index, w, absent, None if w.mode == "" else absent + 1)


def extreme(
    x: Tensor, w: Windows, mask: Tensor | None, least: bool, with_indices: bool
) -> list[Tensor]:
    """The greatest cell of each window or the `least`, and perhaps its index in its plane."""
    if mask is None and aten.has_kernel(x, torch.bfloat16) and aten.takes(w):
        found = aten.maximum(-x if least else x, w, False, with_indices)
        found[0] = -found[0] if least else found[0]
        return found
    keys, bottom = keyed(x, w, mask, least)
    if with_indices:
        index = cell_numbers(x, w, mask).expand_as(keys)
        found = _winners([keys, index], [bottom, number(-2, index)], w)
        found[1] = torch.where(found[1] < 0, -1, found[1])
    else:
        found = [_greatest(keys, w, bottom)]
        if x.is_floating_point():  # ONNX Runtime's MaxPool never goes below the least finite float.
            found[0] = unless_empty(found[0], bottom, w, mask)
    found[0] = from_keys(reversed_keys(found[0]) if least else found[0], x)
    return found


def absolute_extreme(x: Tensor, w: Windows, mask: Tensor | None, least: bool) -> Tensor:
    """The norm for an infinite p, which is 0 for an empty window."""
    value = w.value
    value = None if value is None else value.abs()
    of_magnitudes = Windows(w.axes, w.kind, w.mode, value, None, w.footprint)
    y = extreme(as_keys(x).abs(), of_magnitudes, mask, least, False)[0]
    return from_keys(unless_empty(y, number(0, y), w, mask), x)
