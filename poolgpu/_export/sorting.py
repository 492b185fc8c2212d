"""Median, quantile and mode, which sort all the cells of each window at once."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._export.order import as_keys, cell_numbers, first, from_keys, keyed, reversed_keys
from poolgpu._export.windows import Windows, number, presence, resized, taps
from poolgpu._platform.recorders import beside, for_float64


class Sorted(NamedTuple):
    """Tensors of the shape `(*planes, *outs, taps)`, or that broadcast to it."""

    keys: Tensor
    """The cells as `reversed_keys`, with the taps in row-major order."""
    is_real: Tensor
    cells: Tensor
    """How many cells of each window count."""
    ranked: Tensor
    """The keys from the least cell up. Those that do not count come last."""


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


def _sorted(x: Tensor, w: Windows, mask: Tensor | None) -> Sorted:
    keys, bottom = keyed(x, w, mask, True)
    keys, footprint = _whole_windows(keys, w), w.footprint
    is_real = _whole_windows(presence(bottom, w, mask, False), w) > 0
    if footprint is not None:
        is_real = is_real & footprint.flatten()
        keys = torch.where(footprint.flatten(), keys, bottom)
    numbers = torch.where(keys.isnan(), bottom, keys) if x.is_floating_point() else keys
    ranked = numbers.sort(dim=keys.dim() - 1, descending=True)[0]
    return Sorted(keys, is_real, is_real.long().sum(-1, keepdim=True), ranked)


def _tap_of_rank(s: Sorted, rank: Tensor) -> Tensor:
    """The tap of the first NaN, or else of the first cell that has the value of this `rank`."""
    holds = s.is_real & (s.keys == s.ranked.gather(-1, rank.expand(resized(s.keys, 1))))
    if s.keys.is_floating_point():
        return torch.where(s.keys.isnan(), 2, holds.long()).argmax(-1, keepdim=True)
    return first(holds, -1)


def _cell(s: Sorted, tap: Tensor) -> Tensor:
    return reversed_keys(s.keys.gather(-1, tap))


def _result(x: Tensor, s: Sorted, cells: Tensor) -> Tensor:
    empty = number(math.nan, cells) if x.is_floating_point() else as_keys(number(0, x))
    return from_keys(torch.where(s.cells > 0, cells, empty).squeeze(-1), x)


def _rank_of_mode(s: Sorted) -> Tensor:
    """Numbers the runs of equal values, and takes the first of the longest."""
    last = s.ranked.dim() - 1
    place = torch.arange(s.ranked.size(last), device=s.ranked.device)
    previous = s.ranked.index_select(last, (place - 1).clamp(min=0))
    run = (s.ranked != previous).long().cumsum(last)
    lengths = torch.zeros_like(run).scatter_add(last, run, (place < s.cells).long().expand_as(run))
    return first(run == lengths.argmax(last, keepdim=True), last)


def median_or_mode(
    x: Tensor, w: Windows, mask: Tensor | None, is_mode: bool, with_indices: bool
) -> list[Tensor]:
    """The median of each window or its mode, and perhaps that cell's index in its plane."""
    s = _sorted(x, w, mask)
    tap = _tap_of_rank(s, _rank_of_mode(s) if is_mode else (s.cells - 1).clamp(min=0) // 2)
    found = [_result(x, s, _cell(s, tap))]
    if with_indices:
        index = _whole_windows(cell_numbers(x, w, None), w).expand_as(s.keys).gather(-1, tap)
        found.append(torch.where(s.cells > 0, index, -1).squeeze(-1))
    return found


def quantile(x: Tensor, w: Windows, mask: Tensor | None, q: float, interpolation: str) -> Tensor:
    """The quantile `q` of each window, by the rule of `Rank.among`."""
    s = _sorted(x, w, mask)
    # ONNX Runtime would drop a factor that is 1 in float32, so `q` is halved.
    place = (2 * (for_float64(s.cells) - 1)).clamp(min=0).double()
    place = place * number(q / 2, place)
    lower = place.long()
    fraction = place - lower.double()
    is_between = fraction > 0
    upper = lower + is_between.long()
    if interpolation == "nearest":
        lower = place.round().long()
    low = _cell(s, _tap_of_rank(s, beside(upper if interpolation == "higher" else lower, x)))
    if interpolation not in ["linear", "midpoint"]:
        return _result(x, s, low)

    high = _cell(s, _tap_of_rank(s, beside(upper, x)))
    if interpolation == "midpoint":
        fraction = number(0.5, place)
    weight, rest = fraction.to(low.dtype), (number(1, place) - fraction).to(low.dtype)
    weight, rest, is_between = beside(weight, x), beside(rest, x), beside(is_between, x)
    gap = high - low
    between = torch.where(gap < math.inf, low + gap * weight, low * rest + high * weight)
    return _result(x, s, torch.where(is_between & (low != high), between, low))
