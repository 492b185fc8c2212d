"""A *footprint* says which of a kernel's taps count.

A `Window` holds it as text, with a "1" or a "0" for each tap in row-major order, which is hashable
and fits in a compiled graph. While a graph is being traced its values cannot be read. The window
then holds the tensor itself, and the custom op reads it when the graph runs.
"""

import functools
from typing import NamedTuple

import numpy as np
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._platform.torch_private import plain_tensors

RULE = "each value must be 0 or 1, as it is no weight. `footprint != 0` keeps every nonzero tap"
RUN_LIMIT = 2**17
"""A footprint must have fewer runs, since each costs an op however small the input is."""


def as_bools(footprint: Tensor | np.ndarray) -> np.ndarray:
    """A copy as a bool array. It refuses any value but 0 and 1."""
    if isinstance(footprint, Tensor):
        with plain_tensors():
            footprint = footprint.detach().cpu()
            # numpy has no bfloat16.
            is_narrow = footprint.is_floating_point() and footprint.element_size() < 4
            footprint = (footprint.float() if is_narrow else footprint).numpy(force=True)
    taps = np.asarray(footprint).astype(bool, order="C")
    if footprint.dtype != bool and (strays := np.asarray(footprint)[footprint != taps]).size:
        raise ArgumentError(f"footprint holds {strays[0]}: {RULE}")
    return taps


def as_text(footprint: Tensor | np.ndarray) -> str | None:
    """The form that engines take. It is None if every tap counts."""
    taps = as_bools(footprint)
    if not taps.any():
        raise ArgumentError(
            f"footprint=<all False, of shape {taps.shape}>: needs at least one true cell"
        )
    if taps.size >= RUN_LIMIT and (count := np.count_nonzero(_edges(taps)[1]) // 2) >= RUN_LIMIT:
        raise ArgumentError(f"footprint has {count:,} runs of taps, and the limit is below 2**17")
    return None if taps.all() else np.where(taps, b"1", b"0").tobytes().decode()


def grid(text: str, kernel: tuple[int, ...]) -> np.ndarray:
    """The footprint as a bool array."""
    return (np.frombuffer(text.encode(), np.uint8) == ord("1")).reshape(kernel)


class Run(NamedTuple):
    """Taps that count and that follow one another along one axis."""

    first: tuple[int, ...]
    length: int


def _edges(taps: np.ndarray) -> tuple[int, np.ndarray]:
    """The axis of the runs, and along it 1 where a run starts and -1 after it ends."""
    axis = max([at for at, size in enumerate(taps.shape) if size > 1], default=0)
    return axis, np.diff(taps.astype(np.int8), axis=axis, prepend=np.int8(0), append=np.int8(0))


def runs(taps: np.ndarray) -> tuple[int, list[Run]]:
    """The last axis that has several taps, and the runs along it in row-major order.

    A disk has as many runs as rows, so whatever costs the same for each run costs its diameter.
    """
    axis, edges = _edges(taps)
    starts, ends = (np.argwhere(edges == sign).tolist() for sign in (1, -1))
    return axis, [Run(tuple(a), b[axis] - a[axis]) for a, b in zip(starts, ends, strict=True)]


@functools.lru_cache(maxsize=64)
def running_totals(text: str, kernel: tuple[int, ...]) -> np.ndarray:
    """The footprint's summed-area table, with a leading 0 on each axis."""
    totals = np.pad(grid(text, kernel).astype(np.int64), [(1, 0)] * len(kernel))
    for axis in range(len(kernel)):
        totals = totals.cumsum(axis)
    return totals


@functools.lru_cache(maxsize=64)
def run_count(text: str, kernel: tuple[int, ...]) -> int:
    return len(runs(grid(text, kernel))[1])
