"""The facts about a reducer that the engines need."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from poolgpu._ops.records import BY_NAME

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
SUMMABLE = (*FLOATS, torch.int64)
ORDERED = (
    *SUMMABLE,
    *(torch.int32, torch.int16, torch.int8),
    *(torch.uint64, torch.uint32, torch.uint16, torch.uint8, torch.bool),
)


def nan_or_zero(dtype: torch.dtype) -> float:
    """What an empty window gives for a statistic that has no identity."""
    return math.nan if dtype.is_floating_point else 0


@dataclass(frozen=True, eq=False)
class Reducer:
    """How a window's cells become one result. Each is defined in the file of its `Op`."""

    name: str
    _: KW_ONLY
    dtypes: tuple[torch.dtype, ...] = FLOATS
    """The dtypes of input that it takes."""
    empty: Callable[[torch.dtype], float] = lambda dtype: 0
    """The result of a window with no cell. For a `Reduce`, it is also the identity."""
    combine: Callable[[Tensor, Tensor], Tensor] | None = None
    """For a `Reduce`: the elementwise op that joins two partial results, such as `torch.add`."""
    fold: Callable[[Tensor, int], Tensor] | None = None
    """For a `Reduce`: the op that reduces one whole dimension, such as `torch.sum`."""

    state_values: int = 1
    """The size of a partial result, in values as wide as a cell but of at least 32 bits."""

    is_associative: bool = True
    """Whether a window may be reduced in parts, such as one axis at a time."""
    is_linear: bool = False
    """Whether it is a weighted sum of the cells, so that a cell of 0 changes nothing."""
    picks_cell: bool = False
    """Whether the result is one of the cells, bit for bit. Ties then make their order matter."""
    prefers_least: bool = False
    """If it picks a cell: whether that is the least, and not the greatest."""
    is_absolute: bool = False
    """If it picks a cell: whether it compares and returns absolute values."""

    @property
    def sorts(self) -> bool:
        """Whether its choice needs the order of all the window's cells, as a median's does."""
        return self.picks_cell and not self.is_associative

    def __post_init__(self) -> None:
        BY_NAME[self.name] = self  # A compiled graph holds only the name.
