"""Every window written out as the list of its cells. A *tap* is one place in a window."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from poolgpu.testing._arrays import Array

CONSTANT = -1
"""In place of a cell's index: padding that holds `padding_value`."""
ABSENT = -2
"""In place of a cell's index: plain padding, overhang, or the filler after a short window."""

_NUMPY_MODES: dict[str, Literal["reflect", "edge", "wrap", "symmetric"]] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


class Refused(ValueError):
    """The arguments do not suit the input's shape."""


class Line(NamedTuple):
    """The windows along one axis."""

    taps: Array
    """(..., windows, taps): cell indices, `CONSTANT` or `ABSENT`."""
    padded: Array
    """(windows,): how many taps do not overhang the padding. They are the first ones."""
    kept: Sequence[bool] = ()
    """Which taps of a sliding kernel `taps` lists. The others are absent from every window."""


def same_padding(size: int, kernel: int, stride: int, dilation: int) -> tuple[int, int]:
    """The padding that gives `ceil(size / stride)` windows, with the odd cell at the end."""
    total = max(0, (-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size)
    return total // 2, total - total // 2


def sliding(
    size: int,
    kernel: int,
    stride: int,
    dilation: int,
    pads: tuple[int, int],
    ceil_mode: bool,
    mode: str | None = None,
    exact_fit: bool = False,
) -> Line:
    begin, end = pads
    cells = np.arange(size)
    if mode is None or mode in ("constant", "zeros"):
        cells = np.pad(cells, pads, constant_values=CONSTANT if mode else ABSENT)
    elif mode in _NUMPY_MODES:
        cells = np.pad(cells, pads, _NUMPY_MODES[mode])
    else:
        raise Refused(f"no padding_mode is called {mode!r}")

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
    kept = (taps != ABSENT).any(axis=0)
    kept[0] = True
    return Line(taps[:, kept], inside.sum(axis=1), kept.tolist())


def ranges(first: Array, stop: Array) -> Line:
    """Windows of the consecutive cells `[first, stop)`."""
    places = first[:, None] + np.arange((stop - first).max(initial=1))
    return Line(np.where(places < stop[:, None], places, ABSENT), stop - first)


def adaptive_edges(size: int, count: int) -> tuple[Array, Array]:
    """Where each of `count` windows that share `size` cells starts and stops."""
    steps = np.arange(count)
    return steps * size // max(count, 1), -(-(steps + 1) * size // max(count, 1))


def fractional(size: int, kernel: int, count: int, samples: Array) -> Line:
    """Graham's pseudo-random windows, a set for each sample, in the samples' precision."""
    real = samples.dtype.type
    alpha = real(size - kernel) / real(max(count - 1, 1))
    u = samples[:, None]
    steps = np.arange(count, dtype=real)
    starts = ((steps + u) * alpha).astype(np.int64) - (u * alpha).astype(np.int64)
    starts[:, -1] = size - kernel
    return Line(starts[..., None] + np.arange(kernel), np.full(count, kernel))


def table(lines: Sequence[Line], sizes: Sequence[int]) -> Array:
    """The (1 or planes, windows, taps) indices into a flat plane, all in row-major order."""
    flat: Array = np.zeros((1, 1, 1), np.int64)
    for line, size in zip(lines, sizes, strict=True):
        taps = line.taps if line.taps.ndim == 3 else line.taps[None]
        outer, inner = flat[:, :, None, :, None], taps[:, None, :, None, :]
        marker = np.minimum(outer, inner)  # `ABSENT` on any axis wins over `CONSTANT`.
        flat = np.where(marker < 0, marker, outer * size + inner)
        flat = flat.reshape(len(flat), math.prod(flat.shape[1:3]), math.prod(flat.shape[3:]))
    return flat


def by_tap(lines: Sequence[Line], array: Array) -> Array:
    """An array of the kernel's shape, as one value for each tap of the `table`."""
    return array[np.ix_(*[line.kept for line in lines])].ravel()
