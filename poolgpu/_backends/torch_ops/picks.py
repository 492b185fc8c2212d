"""Finds each window's winning cell, as a row-major place in its plane or -1 for none."""

import math

import torch
from torch import Tensor

from poolgpu._backends.torch_ops import padding, tensors
from poolgpu._backends.torch_ops.native import kernel_for
from poolgpu._backends.torch_ops.runs import cells_of_windows
from poolgpu._backends.torch_ops.sweep import Reducer, State, sweep
from poolgpu._reducers import Pick
from poolgpu._window import Window


def select(
    x: Tensor, window: Window, pick: Pick, mask: Tensor | None, starts: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The winning values, and their places in the plane of `padding.plain(window)`."""
    kept = padding.kept_cells(mask, window)
    x, window = padding.pad(x, window, window.padding_value), padding.plain(window)
    if pick in ("absmax", "absmin") and x.dtype.is_signed:
        x = x.abs()
    keys = _comparable(x)
    if pick in ("min", "absmin"):
        keys = -keys if keys.is_floating_point() else ~keys
    if pick == "median":
        places = _middle(keys, window, kept)
    elif kept is None and (kernel := kernel_for(x, window)):
        largest, places = kernel.maximum(keys)
        if keys is x:
            return largest, places
    else:
        places = _largest(keys, window, kept, starts)
    rank = len(window.axes)
    values = tensors.read(x.flatten(-rank), places.flatten(-rank), empty_value(pick, x.dtype))
    return values.view(places.shape), places


def empty_value(pick: Pick, dtype: torch.dtype) -> float:
    """What a window with no real cell gives."""
    if pick == "median":
        return math.nan if dtype.is_floating_point else 0
    if pick in ("absmax", "absmin"):
        return 0
    if dtype.is_floating_point:
        return -math.inf if pick == "max" else math.inf
    if dtype == torch.bool:
        return pick == "min"
    return torch.iinfo(dtype).min if pick == "max" else torch.iinfo(dtype).max


def _comparable(x: Tensor) -> Tensor:
    """Values in the order of `x`'s, of a dtype that torch can compare and sort."""
    if x.dtype.is_signed:
        return x
    signed = tensors.bits(x)
    return signed ^ torch.iinfo(signed.dtype).min


def _largest(keys: Tensor, window: Window, kept: Tensor | None, starts: Tensor | None) -> Tensor:
    """Among equal keys the lowest order wins. A cell's order is its place, and a NaN's the
    complement of that, which puts NaNs first and the last of them foremost."""
    cells = math.prod(window.sizes)
    dtype = torch.int32 if cells < 2**31 else torch.int64
    order = torch.arange(cells, dtype=dtype, device=keys.device).view(window.sizes)
    order = torch.where(keys.isnan(), ~order, order)
    lowest = empty_value("max", keys.dtype)
    if kept is not None:
        keys, order = torch.where(kept, keys, lowest), torch.where(kept, order, cells)

    def combine(keys: Tensor, order: Tensor) -> State:
        best = keys.amax(-1, keepdim=True)
        return best.squeeze(-1), torch.where(keys < best, cells, order).amin(-1)

    _, order = sweep((keys, order), Reducer(combine, (lowest, cells)), window, starts=starts)
    return torch.where(order < 0, ~order, order).masked_fill_(order == cells, -1).long()


def _middle(keys: Tensor, window: Window, kept: Tensor | None) -> Tensor:
    """Sorts a block of windows at a time."""
    all_runs = cells_of_windows(window, None, keys.device)
    shape = (*keys.shape[: -len(window.axes)], *window.outs)
    flat_keys = keys.flatten()
    flat_kept = None if kept is None else kept.expand(keys.shape).flatten()
    found = keys.new_empty(math.prod(shape), dtype=torch.int64)
    block = max(tensors.BLOCK_CELLS // math.prod(runs.width for runs in all_runs), 1)
    for low in range(0, len(found), block):
        output = torch.arange(low, min(low + block, len(found)), device=keys.device)[:, None]
        later = math.prod(window.outs)
        cells, real = output // later, torch.ones_like(output, dtype=torch.bool)
        for axis, runs in zip(window.axes, all_runs, strict=True):
            later //= axis.out
            place = output // later % axis.out
            taps = torch.arange(runs.width, device=keys.device)
            line = (runs.first.flatten()[place] + taps * runs.step).clamp(max=axis.size - 1)
            inside = taps < runs.length.flatten()[place]
            cells = (cells[:, :, None] * axis.size + line[:, None]).flatten(1)
            real = (real[:, :, None] & inside[:, None]).flatten(1)
        if flat_kept is not None:
            real &= flat_kept[cells]
        tap = _middle_tap(flat_keys[cells], real)
        places = cells.gather(1, tap) % math.prod(window.sizes)
        found[low : low + block] = places.masked_fill_(~real.gather(1, tap), -1).squeeze(1)
    return found.view(shape)


def _middle_tap(keys: Tensor, real: Tensor) -> Tensor:
    """In each row, the first real tap that holds a NaN or, failing that, the lower median."""
    keys = torch.where(real, keys, empty_value("min", keys.dtype))
    rank = (real.sum(1, keepdim=True) - 1).clamp(min=0) // 2
    median = keys.sort(1).values.gather(1, rank)
    merit = ((keys == median) & real).to(torch.int8).masked_fill_(keys.isnan(), 2)
    return merit.argmax(1, keepdim=True)
