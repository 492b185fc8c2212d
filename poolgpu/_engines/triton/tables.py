"""Fills tensors from a kernel's own arguments.

A copy from the host would make it wait, and a CUDA graph could not hold it. A table that stayed on
the device between calls would be foreign memory to such a graph.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import WIDE
from poolgpu._engines.triton.launch import launch
from poolgpu._ops.geometry.window import ceil_div

_AT_ONCE = 128
_BLOCK = 2048


def write_table(entries: tl.Pointer, start: Number, values: tuple[Number, ...]) -> None:
    place, value = tl.arange((_AT_ONCE,), 0), values[0]
    for at, other in enumerate(values[1:], 1):
        value = tl.where(place == at, other, value)
    tl.store(entries, start + place, value)


def table(values: Sequence[float], dtype: torch.dtype, like: Tensor, least: int = 0) -> Tensor:
    """The `values` and then zeros, `least` entries or more, on the device of `like`."""
    size = ceil_div(max(len(values), least), _AT_ONCE) * _AT_ONCE
    entries = like.new_empty(size, dtype=dtype)
    numbers = [Given(value, dtype) for value in (*values, *[0] * (size - len(values)))]
    for start in range(0, size, _AT_ONCE):
        launch(write_table, 1, 4, entries, Given(start), tuple(numbers[start : start + _AT_ONCE]))
    return entries


def fill(jobs: tuple[tuple[tl.Pointer, Number, int], ...]) -> None:
    for cells, count, value in jobs:
        _fill_block(cells, count, value)


def _fill_block(cells: tl.Pointer, count: Number, value: int) -> None:
    first = tl.program_id().to(count.dtype) * _BLOCK
    places, is_full = first + tl.arange((_BLOCK,), 0), first + _BLOCK <= count
    # Only a store without a mask takes vectors.
    with tl.only_if(is_full):
        tl.store(cells, places, value)
    with tl.only_if(tl.not_(is_full)):
        tl.store(cells, places, value, places < count)


def fill_all(*jobs: tuple[Tensor, int]) -> None:
    """Fills each dense tensor with its value, in one launch."""
    most = max(x.numel() for x, _ in jobs)
    index = torch.int64 if most >= WIDE else torch.int32
    counted = tuple([(x, Given(x.numel(), index), value) for x, value in jobs])
    launch(fill, ceil_div(most, _BLOCK), 4, counted)
