"""A call as plain data, from which a seed makes the tensors. Its `repr` is Python."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Layout = Literal["contiguous", "channels_last", "sliced", "offset", "permuted", "expanded"]


class Mask(NamedTuple):
    """Stands for a random `mask`. A `stray` value takes the place of one of its cells."""

    shape: tuple[int, ...]
    dtype: str = "bool"
    stray: float | None = None


class Weight(NamedTuple):
    """Stands for a random `weight`, which wants a gradient."""

    shape: tuple[int, ...]
    dtype: str = "float32"


class Exponent(NamedTuple):
    """Stands for GeM's `p` as a tensor that wants a gradient."""

    shape: tuple[int, ...] = ()


class Indices(NamedTuple):
    """Stands for unpooling's random `indices`. With `stray`, one of them is out of range."""

    dtype: str = "int64"
    repeats: bool = True
    stray: bool = False


class Samples(NamedTuple):
    """Stands for fractional pooling's `_random_samples`."""


class Given(NamedTuple):
    """Stands for a tensor that shapes the windows, and so is the same under every seed.

    That is a footprint, boxes, or the segments' lengths or index. `cells` is flat.
    """

    shape: tuple[int, ...]
    cells: tuple[float, ...]
    dtype: str = "bool"


@dataclass(frozen=True)
class Recipe:
    """`function(input, **arguments)` on an input of some shape, dtype and layout.

    `function` is a name in `FUNCTIONS`. Each tensor argument is one of the stand-ins above.
    """

    function: str
    shape: tuple[int, ...]
    arguments: dict[str, Any]
    dtype: str = "float32"
    layout: Layout = "contiguous"
