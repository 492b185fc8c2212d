"""The one traversal: reduces windows, or their transpose, an axis at a time.

A state is a tuple of tensors. A `Fold`'s `combine` gets them with one more dimension, last, and
reduces that away. It must be associative, since long runs are halved until a part fits in memory,
which also keeps a sum's error low.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._core.padding import cut
from poolgpu._core.tensors import along
from poolgpu._core.window import Axis, Window
from poolgpu._torch import tensors
from poolgpu._torch.runs import Runs, cells_of_windows, windows_of_cells

State = tuple[Tensor, ...]
Reader = Callable[[int, int], State]
"""Gives the taps from one number up to another."""


class Fold(NamedTuple):
    combine: Callable[..., State]
    identity: tuple[float, ...]


def sweep(
    state: State,
    fold: Fold,
    window: Window,
    transposed: bool = False,
    starts: Tensor | None = None,
) -> State:
    """Reduces every window of an input-shaped `state`, or every cell's windows if `transposed`."""
    device = state[0].device
    window = window.trimmed()
    if transposed:
        all_runs = windows_of_cells(window, device)
    else:
        all_runs = cells_of_windows(window, starts, device)
    # Axes that shrink go first, so that no pass is larger than both ends.
    dims = range(-1, -len(window.axes) - 1, -1)
    for dim in sorted(dims, key=lambda dim: all_runs[dim].first.shape[dim] > state[0].shape[dim]):
        axis, runs = window.axes[dim], all_runs[dim]
        shape = list(state[0].shape)
        shape[dim] = runs.first.shape[dim]
        if window.placement == "sliding" and not transposed and axis.span <= 2 * axis.size:
            reader, width = _views(state, fold, axis, dim), axis.kernel
        else:
            reader, width = _copies(state, fold, runs, dim, shape), runs.width
        part = max(tensors.BLOCK_CELLS // math.prod(shape), 4)
        state = _reduce(reader, fold, 0, width, part)
    return state


def _reduce(reader: Reader, fold: Fold, low: int, high: int, part: int) -> State:
    if high - low <= part:
        return fold.combine(*reader(low, high))
    middle = (low + high) // 2
    halves = [_reduce(reader, fold, *ends, part) for ends in ((low, middle), (middle, high))]
    return fold.combine(*[torch.stack(pair).movedim(0, -1) for pair in zip(*halves, strict=True)])


def _views(state: State, fold: Fold, axis: Axis, dim: int) -> Reader:
    """Reads sliding windows as overlapping views of a padded copy."""
    cells = range(-axis.begin, (axis.out - 1) * axis.stride + axis.span - axis.begin)
    windows = [
        cut(x, dim, cells, None, identity).unfold(dim, axis.span, axis.stride)[
            ..., :: axis.dilation
        ]
        for x, identity in zip(state, fold.identity, strict=True)
    ]
    return lambda low, high: tuple(x[..., low:high] for x in windows)


def _copies(state: State, fold: Fold, runs: Runs, dim: int, shape: list[int]) -> Reader:
    """Reads any runs through a table. Taps past a run's end read an identity put after the axis."""
    size = state[0].shape[dim]
    pairs = zip(state, fold.identity, strict=True)
    state = tuple(cut(x, dim, range(size + 1), None, identity) for x, identity in pairs)

    def reader(low: int, high: int) -> State:
        taps = along(torch.arange(low, high, device=runs.first.device), -len(shape) - 1)
        table = torch.where(taps < runs.length, runs.first + taps * runs.step, size)
        table = table.expand(high - low, *shape)
        return tuple(
            x.expand(high - low, *x.shape).gather(dim, table).movedim(0, -1) for x in state
        )

    return reader
