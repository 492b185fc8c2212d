"""Max, min and median, and the indices of the cells that they pick."""

import math

import torch
from torch import Tensor

from poolgpu._torch import aten
from poolgpu._torch.export.recorders import is_for_onnx
from poolgpu._torch.export.windows import (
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
    resized,
    taps,
    unbatched,
)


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


def _reversed(keys: Tensor) -> Tensor:
    """Keys in the opposite order. The least integer has no negative."""
    return -keys if keys.is_floating_point() else -1 - keys


def _bottom(x: Tensor, keys: Tensor, least: bool) -> Tensor:
    """The key of an empty window: of the dtype's least value, or its greatest `_reversed`."""
    if x.is_floating_point():
        return number(-math.inf, keys)
    if x.element_size() == 8:
        return _least_int64(x)
    count = 2 if x.dtype == torch.bool else 1 << 8 * x.element_size()
    low = -(count // 2) if x.is_signed() else 0
    return _reversed(number(low + count - 1, keys)) if least else number(low, keys)


def _keyed(x: Tensor, w: Windows, mask: Tensor | None, least: bool) -> tuple[Tensor, Tensor]:
    """The padded keys, of which the greatest wins, and the key of a cell that does not count."""
    keys, value = as_keys(x), w.value
    bottom = _bottom(x, keys, least)
    if value is not None:
        value = _reversed(as_keys(value)) if least else as_keys(value)
    keys = _reversed(keys) if least else keys
    keys = keys if mask is None else torch.where(mask, keys, bottom)
    return padded(keys, w, bottom, value), bottom


def _first(found: Tensor, dim: int) -> Tensor:
    return found.float().argmax(dim, keepdim=True)


def _winner(keys: Tensor, is_real: Tensor | None, dim: int) -> Tensor:
    """The tap along `dim` of the last NaN, or else of the first of the greatest keys."""
    if not keys.is_floating_point():
        best = keys == keys.gather(dim, keys.argmax(dim, keepdim=True))
        return _first(best if is_real is None else best & is_real, dim)
    is_nan = keys.isnan()
    best = keys == keys.amax(dim, keepdim=True)
    best = best if is_real is None else best & is_real
    tap = along(torch.arange(keys.size(dim), device=keys.device), keys.dim() - 1 - dim)
    return torch.where(is_nan, tap + 2, best.long()).argmax(dim, keepdim=True)


def _greatest(keys: Tensor, w: Windows, bottom: Tensor) -> Tensor:
    """The greatest of each window's `padded` keys."""
    rank = len(w.axes)
    if keys.is_floating_point() and has_fixed_steps(w):
        dilation = [a.dilation for a in w.axes]
        y = aten.maximum(batched(keys, rank), rank, geometry(w, False), dilation, False)
        return unbatched(y, keys, rank)
    for i in range(rank - 1, -1, -1):
        dim = keys.dim() - rank + i
        cells = taps(keys, w, i, dim, bottom)
        if w.kind == "global" and keys.is_floating_point():
            keys = cells.max(dim)[0]  # `amax` would share the gradient among equal cells.
        else:
            keys = cells.gather(dim, _winner(cells, None, dim)).squeeze(dim)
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
    keys, bottom = _keyed(x, w, mask, least)
    keys = _greatest(keys, w, bottom)
    if x.is_floating_point() and (mask is not None or may_be_empty(w)):
        # ONNX Runtime's MaxPool never goes below the least finite float.
        keys = torch.where(has_cells(x, w, mask), keys, bottom)
    return from_keys(_reversed(keys) if least else keys, x)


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

    # Constant padding has the index -1, and until the end a cell that does not count has -2.
    keys, bottom = _keyed(x, w, mask, least)
    index = torch.zeros((), dtype=torch.int64, device=x.device)
    for a in w.axes:
        index = index.unsqueeze(-1) * a.size + torch.arange(a.size, device=x.device)
    absent = number(-2, index)
    index = index if mask is None else torch.where(mask, index, absent)
    index = padded(index, w, absent, None if w.mode == "" else absent + 1).expand_as(keys)
    # With the last axis first, ties are settled in row-major order.
    for i in range(rank - 1, -1, -1):
        dim = x.dim() - rank + i
        keys, index = taps(keys, w, i, dim, bottom), taps(index, w, i, dim, absent)
        tap = _winner(keys, index > absent, dim)
        keys, index = keys.gather(dim, tap).squeeze(dim), index.gather(dim, tap).squeeze(dim)
    return from_keys(_reversed(keys) if least else keys, x), torch.where(index < 0, -1, index)


def absolute_extreme(x: Tensor, w: Windows, mask: Tensor | None, least: bool) -> Tensor:
    """The norm for an infinite p, which is 0 for an empty window."""
    value = w.value
    mirrored = Windows(w.axes, w.kind, w.mode, None if value is None else value.abs(), None)
    y = extreme(x.float().abs() if x.element_size() < 4 else x.abs(), mirrored, mask, least)
    if mask is not None or may_be_empty(w):
        y = torch.where(has_cells(x, w, mask), y, number(0, y))
    return from_keys(y, x)


def _whole_windows(x: Tensor, w: Windows) -> Tensor:
    """A `padded` tensor as `(*planes, *outs, taps)`, with the taps in row-major order."""
    rank = len(w.axes)
    planes = x.dim() - rank
    for i in range(rank - 1, -1, -1):
        x = taps(x, w, i, planes + i, x)
    order = list(range(planes))
    for start in [planes + 1, planes]:
        order += [start + 2 * i for i in range(rank)]
    return x.permute(order).flatten(planes + rank)


def median(x: Tensor, w: Windows, mask: Tensor | None) -> Tensor:
    # In reversed keys, the cells that do not count sort last, and the median is among the first.
    keys, bottom = _keyed(x, w, mask, True)
    keys = _whole_windows(keys, w)
    is_real = _whole_windows(presence(bottom, w, mask, False), w) > 0
    count = is_real.long().sum(-1, keepdim=True)
    numbers = torch.where(keys.isnan(), bottom, keys) if x.is_floating_point() else keys
    ranked = numbers.sort(dim=keys.dim() - 1, descending=True)[0]
    middle = ((count - 1).clamp(min=0) // 2).expand(resized(keys, 1))
    holds = is_real & (keys == ranked.gather(-1, middle))
    if x.is_floating_point():
        tap = torch.where(keys.isnan(), 2, holds.long()).argmax(-1, keepdim=True)
        empty = number(math.nan, keys)
    else:
        tap, empty = _first(holds, -1), as_keys(number(0, x))
    y = torch.where(count > 0, _reversed(keys.gather(-1, tap)), empty)
    return from_keys(y.squeeze(-1), x)
