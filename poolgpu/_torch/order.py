"""Finds each window's winning cell, as a row-major place in its plane or -1 for none."""

import math
from typing import Any

import torch
from torch import Tensor

from poolgpu._core.order import MAX, MEDIAN, MIN, OrderStatistic
from poolgpu._core.padding import pad
from poolgpu._core.tensors import bits
from poolgpu._core.window import Window
from poolgpu._torch import tensors, winners
from poolgpu._torch.native import kernel_for
from poolgpu._torch.runs import cells_of_windows
from poolgpu._torch.sweep import Fold, State, sweep


def statistic(op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: Tensor | None) -> Any:
    values, places = _find(op, x, tensors.kept_cells(mask, op.window, x.device), starts)
    return (values, winners.encode(places, op.window, starts)) if op.keeps_winners else values


def _find(
    op: OrderStatistic, x: Tensor, kept: Tensor | None, starts: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The winning values, and their places in the plane of `window.over_padded()`."""
    reducer, window = op.reducer, op.window.over_padded()
    x = pad(x, op.window, window.padding_value)
    if reducer.is_absolute and x.dtype.is_signed:
        x = x.abs()
    keys = _comparable(x)
    if reducer.prefers_least:
        keys = -keys if keys.is_floating_point() else ~keys
    if reducer is MEDIAN:
        places = _middle(keys, window, kept)
    elif kept is None and (kernel := kernel_for(x, window)):
        largest, places = kernel.maximum(keys)
        if keys is x:
            return largest, places
    else:
        places = _largest(keys, window, kept, starts)
    rank = len(window.axes)
    values = tensors.read(x.flatten(-rank), places.flatten(-rank), reducer.empty(x.dtype))
    return values.view(places.shape), places


def _comparable(x: Tensor) -> Tensor:
    """Values in the order of `x`'s, of a dtype that torch can compare and sort."""
    if x.dtype.is_signed:
        return x
    signed = bits(x)
    return signed ^ torch.iinfo(signed.dtype).min


def _largest(keys: Tensor, window: Window, kept: Tensor | None, starts: Tensor | None) -> Tensor:
    """The place of each window's largest key: the first of equal ones, but the last NaN.

    Ties go to the cell of the lowest `order`. That is its place or, for a NaN, the complement of
    its place, which is negative and lower for a later cell.
    """
    cells = math.prod(window.sizes)
    dtype = torch.int32 if cells < 2**31 else torch.int64
    order = torch.arange(cells, dtype=dtype, device=keys.device).view(window.sizes)
    order = torch.where(keys.isnan(), ~order, order)
    lowest = MAX.empty(keys.dtype)
    if kept is not None:
        keys, order = torch.where(kept, keys, lowest), torch.where(kept, order, cells)

    def combine(keys: Tensor, order: Tensor) -> State:
        best = keys.amax(-1, keepdim=True)
        return best.squeeze(-1), torch.where(keys < best, cells, order).amin(-1)

    _, order = sweep((keys, order), Fold(combine, (lowest, cells)), window, starts=starts)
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
    keys = torch.where(real, keys, MIN.empty(keys.dtype))
    rank = (real.sum(1, keepdim=True) - 1).clamp(min=0) // 2
    median = keys.sort(1).values.gather(1, rank)
    merit = ((keys == median) & real).to(torch.int8).masked_fill_(keys.isnan(), 2)
    return merit.argmax(1, keepdim=True)
