"""Max and min, and the indices of the cells that they pick."""

import math

import torch
from torch import Tensor

from poolgpu._export.traversal import State, traversal
from poolgpu._export.windows import (
    Windows,
    along,
    batched,
    geometry,
    has_fixed_steps,
    is_torchs,
    is_torchs_adaptive,
    may_be_empty,
    number,
    padded,
    presence,
    unbatched,
)
from poolgpu._ops import aten
from poolgpu._platform.recorders import is_for_onnx


def _least_int64(like: Tensor) -> Tensor:
    return torch.full([1], -9223372036854775807 - 1, dtype=torch.int64, device=like.device)


def as_keys(x: Tensor) -> Tensor:
    """`x` in the same order, as float32, float64 or int64, for which every runtime has kernels."""
    if x.element_size() < 4:
        return x.float()
    if x.is_floating_point():
        return x
    return x.long() if x.is_signed() or x.element_size() == 4 else x.long() ^ _least_int64(x)


def from_keys(keys: Tensor, x: Tensor) -> Tensor:
    if x.element_size() == 8 and not x.is_signed():
        keys = keys ^ _least_int64(x)
    return keys if keys.dtype == x.dtype else keys.to(x.dtype)


def reversed_keys(keys: Tensor) -> Tensor:
    """Keys in the opposite order. The least integer has no negative."""
    return -keys if keys.is_floating_point() else -1 - keys


def _bottom(x: Tensor, keys: Tensor, least: bool) -> Tensor:
    """The key of an empty window: of the dtype's least value, or its greatest `reversed_keys`."""
    if x.is_floating_point():
        return number(-math.inf, keys)
    if x.element_size() == 8:
        return _least_int64(x)
    count = 2 if x.dtype == torch.bool else 1 << 8 * x.element_size()
    low = -(count // 2) if x.is_signed() else 0
    return reversed_keys(number(low + count - 1, keys)) if least else number(low, keys)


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
    rank = len(w.axes)
    if keys.is_floating_point() and has_fixed_steps(w):
        dilation = [a.dilation for a in w.axes]
        y = aten.maximum(batched(keys, rank), rank, geometry(w, False), dilation, False)
        return unbatched(y, keys, rank)
    if w.kind != "global" or not keys.is_floating_point():
        return _winners([keys], [bottom], w)[0]
    for dim in range(keys.dim() - 1, keys.dim() - 1 - rank, -1):
        keys = keys.max(dim, keepdim=True)[0]  # `amax` would share the gradient among equal cells.
    return keys


def has_cells(like: Tensor, w: Windows, mask: Tensor | None) -> Tensor:
    """Whether each window holds a cell."""
    zero = torch.zeros([1], dtype=torch.float32, device=like.device)
    return _greatest(presence(zero, w, mask, False), w, zero) > 0


def _torch_has_max(x: Tensor, w: Windows) -> bool:
    if not (x.is_floating_point() or x.is_quantized):
        return False
    return (is_torchs(w) or is_torchs_adaptive(w)) and not (
        is_for_onnx() and x.dtype == torch.bfloat16
    )


def extreme(x: Tensor, w: Windows, mask: Tensor | None, least: bool) -> Tensor:
    """The greatest cell of each window, or the `least`."""
    rank = len(w.axes)
    if mask is None and _torch_has_max(x, w):
        cells, dilation = batched(-x if least else x, rank), [a.dilation for a in w.axes]
        if w.kind == "adaptive":
            y = aten.adaptive_maximum(cells, [a.out for a in w.axes])[0]
        else:
            y = aten.maximum(cells, rank, geometry(w, True), dilation, w.kind == "ceil")
        return unbatched(-y if least else y, x, rank)
    keys, bottom = keyed(x, w, mask, least)
    keys = _greatest(keys, w, bottom)
    if x.is_floating_point() and (mask is not None or may_be_empty(w)):
        # ONNX Runtime's MaxPool never goes below the least finite float.
        keys = torch.where(has_cells(x, w, mask), keys, bottom)
    return from_keys(reversed_keys(keys) if least else keys, x)


def cell_numbers(x: Tensor, w: Windows, mask: Tensor | None) -> Tensor:
    """Each `padded` cell's index: -1 for constant padding, and -2 if the cell does not count."""
    index = torch.zeros((), dtype=torch.int64, device=x.device)
    for a in w.axes:
        index = index.unsqueeze(-1) * a.size + torch.arange(a.size, device=x.device)
    absent = number(-2, index)
    index = index if mask is None else torch.where(mask, index, absent)
    return padded(index, w, absent, None if w.mode == "" else absent + 1)


def extreme_with_indices(
    x: Tensor, w: Windows, mask: Tensor | None, least: bool
) -> tuple[Tensor, Tensor]:
    """`extreme`, and each winner's row-major index in its plane."""
    rank = len(w.axes)
    if mask is None and _torch_has_max(x, w):
        cells, dilation = batched(-x if least else x, rank), [a.dilation for a in w.axes]
        if w.kind == "adaptive":
            y, index = aten.adaptive_maximum(cells, [a.out for a in w.axes])
        else:
            sizes = geometry(w, True)
            y, index = aten.maximum_with_indices(cells, rank, sizes, dilation, w.kind == "ceil")
        return unbatched(-y if least else y, x, rank), unbatched(index, x, rank)

    keys, bottom = keyed(x, w, mask, least)
    index = cell_numbers(x, w, mask).expand_as(keys)
    keys, index = _winners([keys, index], [bottom, number(-2, index)], w)
    return from_keys(reversed_keys(keys) if least else keys, x), torch.where(index < 0, -1, index)


def absolute_extreme(x: Tensor, w: Windows, mask: Tensor | None, least: bool) -> Tensor:
    """The norm for an infinite p, which is 0 for an empty window."""
    value = w.value
    value = None if value is None else value.abs()
    mirrored = Windows(w.axes, w.kind, w.mode, value, None, w.footprint)
    y = extreme(x.float().abs() if x.element_size() < 4 else x.abs(), mirrored, mask, least)
    if mask is not None or may_be_empty(w):
        y = torch.where(has_cells(x, w, mask), y, number(0, y))
    return from_keys(y, x)
