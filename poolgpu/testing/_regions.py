"""The windows that boxes make.

All the images of a batch count as one plane for each channel, and each bin of each box as a window
on it.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from poolgpu.testing import _windows
from poolgpu.testing._arrays import Array, Ints
from poolgpu.testing._problem import Problem
from poolgpu.testing._windows import ABSENT

_COORDINATE_ERROR = 5e-7
"""A few roundings in float32, relative to a box's largest coordinate."""


def _sides(box: Array, bins: Sequence[int], shape: Ints) -> Iterator[tuple[Any, Any, int, int]]:
    """For each axis in order: the box's two ends, its number of bins, and the image's size."""
    lows, highs = box[1:].reshape(2, -1)[:, ::-1]
    return zip(lows, highs, bins, shape[2:], strict=True)


def roi_pool(shape: Ints, boxes: Array, bins: Sequence[int]) -> Problem:
    """`boxes` has a row for each box, and is already scaled."""
    corners = (np.sign(boxes) * np.floor(np.abs(boxes) + 0.5)).astype(np.int64)
    windows: list[Array] = []
    for box in corners:
        lines = []
        for first, last, count, size in _sides(box, bins, shape):
            edges = _windows.adaptive_edges(max(last - first + 1, 1), count)
            lines.append(_windows.ranges(*(np.clip(first + edge, 0, size) for edge in edges)))
        (cells,) = _windows.table(lines, shape[2:])
        windows += list(np.where(cells < 0, cells, box[0] * math.prod(shape[2:]) + cells))
    axes, outs = (0, *range(2, len(shape))), (len(boxes), *bins)
    return Problem("max", shape, axes, outs, listed=stacked(windows, ABSENT), fill_value=0)


def roi_align(
    shape: Ints, boxes: Array, bins: Sequence[int], sampling_ratio: int, aligned: bool
) -> Problem:
    """`boxes` has a row for each box, and is already scaled."""
    windows, weights, errors = [], [], []
    for box in boxes:
        sides = [_linear(*side, sampling_ratio, aligned) for side in _sides(box, bins, shape)]
        for lines in itertools.product(*itertools.starmap(_near, sides)):
            near, shares, largest = zip(*lines, strict=True)
            cells = np.ravel_multi_index(np.ix_(*near), shape[2:]).ravel()
            weight, most = (
                functools.reduce(np.multiply.outer, x).ravel() for x in (shares, largest)
            )
            windows.append(int(box[0]) * math.prod(shape[2:]) + cells)
            weights.append(weight)
            errors.append(most - weight)
    outs, table = (len(boxes), *bins), stacked(windows, ABSENT)
    problem = Problem("roi_align", shape, (0, *range(2, len(shape))), outs, listed=table)
    problem.weights, problem.weight_errors = stacked(weights, 0.0), stacked(errors, 0.0)
    return problem


def _near(weights: Array, errors: Array) -> Iterator[tuple[Array, Array, Array]]:
    """For each bin along one axis: the cells that may count, their weights, and bounds on those."""
    for weight, most in zip(weights, weights + errors, strict=True):
        cells = np.flatnonzero(most)
        yield cells, weight[cells], most[cells]


def _linear(
    first: float, last: float, bins: int, size: int, sampling_ratio: int, aligned: bool
) -> tuple[Array, Array]:
    """Along one axis, as (bins, size): each cell's weight in each bin, and its error."""
    start, side = (first - 0.5, last - first) if aligned else (first, max(last - first, 1))
    samples = max(sampling_ratio if sampling_ratio > 0 else math.ceil(side / bins), 0)
    weights, errors = np.zeros((2, bins, size))
    if samples == 0:
        return weights, errors
    shift = _COORDINATE_ERROR * (max(abs(first), abs(last)) + 1)
    places = start + (np.arange(bins * samples) + 0.5) * side / (bins * samples)
    # Only a division by a power of two leaves float32 nothing to round.
    is_exact = (bins * samples).bit_count() == 1 and all(np.float32(n) == n for n in (first, last))
    for number in np.flatnonzero((places >= -1 - shift) & (places <= size + shift)):
        place = places[number]
        distances = np.abs(np.arange(size) - np.clip(place, 0, size - 1))
        shares = np.maximum(1 - distances, 0)
        weights[number // samples] += shares * (-1 <= place <= size)
        errors[number // samples] += shift * (distances <= 1 + shift)
        if min(abs(place + 1), abs(place - size)) <= shift and not is_exact:
            errors[number // samples] += shares  # It may fall on either side of the image's limit.
    return weights / samples, errors / samples


def stacked(rows: Sequence[Array], filler: float) -> Array:
    """Rows of any lengths as one (1, rows, longest) array."""
    stack = np.full((1, len(rows), max([1, *map(len, rows)])), filler)
    for number, row in enumerate(rows):
        stack[0, number, : len(row)] = row
    return stack
