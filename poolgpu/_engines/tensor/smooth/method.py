"""One way to compute a smooth statistic and its first derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor.traversal.folds import Fold, State

Counts = Callable[[], Tensor]
"""Gives the number of cells in each window."""


class Windows(NamedTuple):
    values: Tensor
    is_lost: Tensor | None
    """Where they may have lost digits, or overflowed. None if that is nowhere."""
    seeds: Callable[[Tensor], tuple[State, Tensor | None]]
    """From the gradient of the values: the states that the transpose combines, and which windows
    have a slope at all, unless all do."""


class Forward(NamedTuple):
    """What a `Method` needs for a tangent."""

    of_cells: Callable[[Tensor, Tensor], State]
    """From the cells and their tangents: the method's own state, followed by further tensors."""
    fold: Fold
    tangent: Callable[[State, State], Tensor]
    """From each window's seeds for a gradient of 1, and its state."""


class Method(NamedTuple):
    """No function writes to what it is given."""

    dtype: torch.dtype
    of_cells: Callable[[Tensor], State]
    fold: Fold
    finish: Callable[[State, Counts], Windows]
    transpose: Fold
    gradient: Callable[[State, Tensor], Tensor]
    """From the combined seeds of the windows that hold each cell, and the cells."""
    forward: Forward
