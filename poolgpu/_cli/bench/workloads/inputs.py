"""The workloads' random tensors, and how their batch is enlarged for an accelerator."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

Shape = tuple[int, ...]
Draw = Callable[[Shape, Generator], list[Tensor]]
"""Gives a call's arguments. The first is the input, and has the shape."""
Repeat = Callable[[list[Tensor], int], list[Tensor]]
"""Makes a batch of so many copies of a call's arguments. Its result is as many copies too."""

LEAST_BYTES = 100_000_000
"""The least input on an accelerator. It is twice an H100's cache, so the time is that of memory."""


def copies_to_fill(shape: Shape, dtype: torch.dtype, device: torch.device) -> int:
    """How many copies of an input make the batch on `device`."""
    return 1 if device.type == "cpu" else math.ceil(LEAST_BYTES / math.prod(shape) / dtype.itemsize)


def repeated(tensors: list[Tensor], copies: int) -> list[Tensor]:
    """`cat` keeps the memory format, which `repeat` does not."""
    return [torch.cat([x] * copies) for x in tensors]


def repeated_boxes(tensors: list[Tensor], copies: int) -> list[Tensor]:
    x, table = tensors
    step = table.new_tensor([len(x)] + [0] * (table.shape[1] - 1))
    return [*repeated([x], copies), torch.cat([table + copy * step for copy in range(copies)])]


def repeated_segments(tensors: list[Tensor], copies: int) -> list[Tensor]:
    x, lengths, index = tensors
    indices = [index + copy * len(lengths) for copy in range(copies)]
    return [*repeated([x, lengths], copies), torch.cat(indices)]


def noise(shape: Shape, generator: Generator) -> list[Tensor]:
    return [torch.rand(shape, generator=generator).sub_(0.5)]


def positive(shape: Shape, generator: Generator) -> list[Tensor]:
    return [torch.rand(shape, generator=generator).add_(0.1)]


def half_masked(shape: Shape, generator: Generator) -> list[Tensor]:
    return [*noise(shape, generator), torch.rand(shape, generator=generator) > 0.5]


def weighted(shape: Shape, generator: Generator) -> list[Tensor]:
    return [*noise(shape, generator), torch.rand(shape, generator=generator)]


def few_holes(shape: Shape, generator: Generator) -> list[Tensor]:
    """A mask with so few holes that about half of a 15x15 erosion is left."""
    return [torch.rand(shape, generator=generator) > 0.003]


def distinct(shape: Shape, generator: Generator) -> list[Tensor]:
    """Uniform noise with no value twice, so that no gradient depends on how ties are broken."""
    cells = math.prod(shape)
    return [(torch.randperm(cells, generator=generator) / cells - 0.5).view(shape)]


def with_gaps(shape: Shape, generator: Generator) -> list[Tensor]:
    """Series, and a mask that drops 5% of them but never a first cell, so no window is empty."""
    mask = torch.rand(shape, generator=generator) > 0.05
    mask[..., 0] = True
    return [*distinct(shape, generator), mask]


def label_map(shape: Shape, generator: Generator) -> list[Tensor]:
    """Patches of 21 classes, 13 cells on a side, with a tenth of the cells labelled at random."""
    labels, specks = torch.randint(21, (2, *shape), generator=generator)
    rows, columns = (torch.arange(side) // 13 for side in shape[-2:])
    patches = labels[..., rows[:, None], columns]
    return [patches.where(torch.rand(shape, generator=generator) > 0.1, specks)]


def boxes(count: int, shape: Shape, generator: Generator, grain: float = 1 / 16) -> list[Tensor]:
    """Feature maps, and boxes inside them whose sides are log-uniform from 4 to 48 cells.

    Corners are multiples of `grain`, which float32 holds exactly.
    """
    room = torch.tensor(shape[:1:-1]) - 1
    sides, places = torch.rand(2, count, len(room), generator=generator)
    sides = (4 * 12**sides / grain).floor().mul(grain).minimum(room)
    if grain == 1:
        # Both corners count. torchvision's float32 moves a bin's edge in a box of 31 cells.
        sides = sides.where(sides != 31, 32) - 1
    starts = (places * (room - sides) / grain).floor() * grain
    images = torch.arange(count) * shape[0] // count
    x = _distinct_rows(shape[0] * shape[1], math.prod(shape[2:]), generator).view(shape)
    return [x, torch.cat([images[:, None], starts, starts + sides], 1)]


def segments(
    count: int, shape: Shape, generator: Generator, is_sorted: bool, is_skewed: bool = False
) -> list[Tensor]:
    """Cells, the lengths of `count` segments of which none is empty, and each cell's segment.

    Cells fall into segments at random, except that a skewed draw gives one of them half.
    """
    cells, channels = shape
    index = torch.randint(count, (cells,), generator=generator)
    index[:count] = torch.arange(count)
    if is_skewed:
        index[cells // 2 :] = count // 2
    index = index[index.argsort() if is_sorted else torch.randperm(cells, generator=generator)]
    return [_distinct_rows(channels, cells, generator).T.contiguous(), index.bincount(), index]


def _distinct_rows(rows: int, length: int, generator: Generator) -> Tensor:
    """No value twice in a row. Rows overlap in one shuffle, since a shuffle of all is slow."""
    hop = 101
    [shuffle] = distinct((length + hop * (rows - 1),), generator)
    return shuffle.unfold(0, length, hop).contiguous()
