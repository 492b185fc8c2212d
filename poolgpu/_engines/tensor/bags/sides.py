"""The sides of boxes for `padded.py`, by the rules of `_ops/bags/boxes.py`, in numpy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolgpu._ops.bags.boxes import SampledBins, WholeBins
from poolgpu._ops.bags.lists import BagPlacement
from poolgpu._ops.geometry.window import Axis

_MOST_TAPS, _MOST_ENTRIES = 64, 1 << 19


class Side(NamedTuple):
    """The cells of each bin along one axis, as arrays of `(taps, bins, boxes)`.

    A short bin is padded with cells of no weight or, if there are no weights, with its last cell.
    """

    cells: np.ndarray
    weights: np.ndarray | None
    taps: np.ndarray
    """The most that each box needs."""
    is_empty: np.ndarray | None = None
    """For each bin of each box, if there are no weights."""


def sides_of(bins: BagPlacement, corners: np.ndarray, axes: Sequence[Axis]) -> list[Side] | None:
    """A side for each axis, or None if they would be too long. All are made at once."""
    assert isinstance(bins, SampledBins | WholeBins)
    ends = (corners.T[::-1] * bins.scale).reshape(2, len(axes), 1, 1, -1)
    sizes, outs = np.array([axis[:2] for axis in axes]).T.reshape(2, -1, 1, 1, 1)
    numbers = np.arange(max([axis.out for axis in axes]))[:, None]
    if isinstance(bins, WholeBins):
        made = _whole(ends[1], ends[0], sizes, outs, numbers)
    else:
        made = _sampled(bins, ends[1], ends[0], sizes, outs, numbers) if bins.is_average else None
    if made is None:
        return None
    cells, weights, taps, is_empty = made
    return [
        Side(
            cells[at, :, : axis.out],
            None if weights is None else weights[at, :, : axis.out],
            taps[at],
            None if is_empty is None else is_empty[at, 0, : axis.out],
        )
        for at, axis in enumerate(axes)
    ]


def _has_room(taps: float, starts: np.ndarray) -> bool:
    return taps <= _MOST_TAPS and taps * starts.size <= _MOST_ENTRIES


def _whole(
    low: np.ndarray, high: np.ndarray, sizes: np.ndarray, outs: np.ndarray, numbers: np.ndarray
) -> Side | None:
    ends = np.array([low, high])
    whole = np.trunc(ends)
    low, high = whole + np.trunc(2 * (ends - whole))  # Halves round away from zero.
    span = np.maximum(high - low + 1, 1)
    if span.max() > 2**32:
        return None
    starts = np.minimum(np.maximum(np.floor(numbers * span / outs) + low, 0), sizes).astype(
        np.int64
    )
    stops = np.minimum(np.maximum(np.ceil((numbers + 1) * span / outs) + low, 0), sizes).astype(
        np.int64
    )
    taps = np.maximum((stops - starts).max((1, 2)), 1)
    if not _has_room(most := taps.max(), starts):
        return None
    cells = np.minimum(starts + np.arange(most)[:, None, None], np.maximum(stops - 1, 0))
    return Side(cells, None, taps, stops <= starts)


def _sampled(
    bins: SampledBins,
    low: np.ndarray,
    high: np.ndarray,
    sizes: np.ndarray,
    outs: np.ndarray,
    numbers: np.ndarray,
) -> Side | None:
    low, high = (low - 0.5, high - 0.5) if bins.aligned else (low, high)
    length = (high - low if bins.aligned else np.maximum(high - low, 1)) / outs
    starts, is_fixed = low + numbers * length, bins.sampling_ratio > 0
    counts = np.full_like(length, bins.sampling_ratio) if is_fixed else np.ceil(length)
    if not _has_room(most := max(counts.max(), 1), starts):
        return None
    samples, divisor = np.arange(most)[:, None, None], np.maximum(counts, 1)
    at = starts + (samples + 0.5) * length / divisor
    share = ((at >= -1) & (at <= sizes) & (samples < counts)) / divisor
    at = np.minimum(np.maximum(at, 0), sizes - 1)
    below = at.astype(np.int64)
    upper = (at - below) * share
    lower = (1 - (at - below)) * share
    if is_fixed:
        cells = np.concatenate([below, np.minimum(below + 1, sizes - 1)], 1)
        taps = np.full((len(at), at.shape[-1]), 2 * bins.sampling_ratio)
        return Side(cells, np.concatenate([lower, upper], 1), taps)
    # These samples lie at most a cell apart, so they share their cells, whose weights add up.
    steps, pitch = (below - below[:, :1]) * (share > 0), starts[0].size
    taps = steps.max((1, 2)) + 2
    shape = len(at), int(taps.max()), *starts.shape[2:]
    keys = steps * pitch + np.arange(pitch).reshape(shape[2:])
    keys += np.arange(len(at)).reshape(-1, 1, 1, 1) * (shape[1] * pitch)
    total = len(at) * shape[1] * pitch
    weights = np.bincount(keys.ravel(), lower.ravel(), total)
    weights += np.bincount(keys.ravel() + pitch, upper.ravel(), total)
    cells = np.minimum(below[:, :1] + np.arange(shape[1])[:, None, None], sizes - 1)
    return Side(cells, weights.reshape(shape), taps)
