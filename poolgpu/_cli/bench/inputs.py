"""The random tensors of workloads that need more than uniform noise."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

Shape = tuple[int, ...]
Draw = Callable[[Shape, Generator], list[Tensor]]
"""Gives a call's arguments. The first is the input, and has the shape."""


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
