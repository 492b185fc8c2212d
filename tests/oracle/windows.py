"""Every window written out as the list of its cells."""

import math
from typing import NamedTuple

import numpy as np

CONSTANT = -1
"""In place of a cell's index: padding that holds `padding_value`."""
ABSENT = -2
"""In place of a cell's index: plain padding, overhang, or the filler after a short window."""


class Refused(Exception):
    """The arguments do not suit the input's shape."""


class Line(NamedTuple):
    """The windows along one axis."""

    taps: np.ndarray
    """(..., windows, taps): cell indices, `CONSTANT` or `ABSENT`."""
    padded: np.ndarray
    """(windows,): the taps that do not overhang the padding."""


def same_padding(size, kernel, stride, dilation):
    """The padding that gives `ceil(size / stride)` windows, with the odd cell at the end."""
    total = max(0, (-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size)
    return total // 2, total - total // 2


def sliding(size, kernel, stride, dilation, pads, ceil_mode, mode=None, exact_fit=False):
    begin, end = pads
    if (mode == "reflect" and max(pads) >= size) or (mode == "circular" and max(pads) > size):
        raise Refused("padding wraps more than once")
    cells = np.arange(size)
    if mode in (None, "constant"):
        cells = np.pad(cells, pads, constant_values=CONSTANT if mode else ABSENT)
    else:
        names = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
        cells = np.pad(cells, pads, names[mode])

    room = len(cells) - (kernel - 1) * dilation - 1
    if exact_fit and room % stride:
        raise Refused("the window does not tile the input")
    count = (-(-room // stride) if ceil_mode else room // stride) + 1
    # Padding that has a mode is part of the input, so a window may start in it.
    if ceil_mode and (count - 1) * stride >= begin + size + (end if mode else 0):
        count -= 1
    if count < 1:
        raise Refused("no window fits")

    places = np.arange(count)[:, None] * stride + np.arange(kernel) * dilation
    inside = places < len(cells)
    taps = np.where(inside, cells[np.minimum(places, len(cells) - 1)], ABSENT)
    used = (taps != ABSENT).any(axis=0)
    used[0] = True
    return Line(taps[:, used], inside.sum(axis=1))


def adaptive(size, count):
    steps = np.arange(count)
    first, stop = steps * size // max(count, 1), -(-(steps + 1) * size // max(count, 1))
    places = first[:, None] + np.arange((stop - first).max(initial=1))
    return Line(np.where(places < stop[:, None], places, ABSENT), stop - first)


def fractional(size, kernel, count, samples):
    """Graham's pseudo-random windows, a set for each sample, in the samples' precision."""
    real = samples.dtype.type
    alpha = real(size - kernel) / real(max(count - 1, 1))
    u = samples[:, None]
    steps = np.arange(count, dtype=real)
    starts = ((steps + u) * alpha).astype(np.int64) - (u * alpha).astype(np.int64)
    starts[:, -1] = size - kernel
    return Line(starts[..., None] + np.arange(kernel), np.full(count, kernel))


def table(lines, sizes):
    """The (1 or planes, windows, taps) indices into a flat plane, all in row-major order."""
    flat = np.zeros((1, 1, 1), np.int64)
    for line, size in zip(lines, sizes, strict=True):
        taps = line.taps if line.taps.ndim == 3 else line.taps[None]
        outer, inner = flat[:, :, None, :, None], taps[:, None, :, None, :]
        worst = np.minimum(outer, inner)
        flat = np.where(worst < 0, worst, outer * size + inner)
        flat = flat.reshape(len(flat), math.prod(flat.shape[1:3]), math.prod(flat.shape[3:]))
    return flat


def padded_counts(lines):
    """For each window in row-major order, its cells that do not overhang the padding."""
    counts = np.ones(1, np.int64)
    for line in lines:
        counts = np.outer(counts, line.padded).ravel()
    return counts
