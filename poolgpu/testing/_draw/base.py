"""The ranges that a call is drawn from, and the small draws that all families share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal, TypeVar, get_args

from poolgpu.testing._arrays import FLOATS, Ints
from poolgpu.testing._functions import FAMILIES, FUNCTIONS, SPELLINGS, Spelling
from poolgpu.testing._inputs import LAYOUTS
from poolgpu.testing._recipe import Layout, Mask, Weight

_T = TypeVar("_T")

Option = Literal[
    "same",
    "causal",
    "pairs",
    "wide_pads",  # ONNX's `pads`, as large as the dilated kernel or larger.
    "padding_mode",
    "dilation",
    "mask",
    "weight",
    "footprint",
    "min_count",
    "fill_value",
    "exact_fit",
    "absolute",
    "dim",
    "whole",  # No kernel, so that the axes are pooled whole.
]
OPTIONS: tuple[Option, ...] = get_args(Option)
POWERS = (2, 1, 3, 2.0, 4, 1.5, 0.5, 8, -1, -2, -0.5, math.inf, -math.inf)


@dataclass(frozen=True)
class Knobs:
    """What `random_recipe` may draw. A pair of ints is a range that includes both ends."""

    families: tuple[str, ...] = FAMILIES
    spellings: tuple[Spelling, ...] = SPELLINGS
    functions: tuple[str, ...] = field(default=tuple(FUNCTIONS), repr=False)
    ranks: Ints = (1, 2, 3)
    """Pooled axes. Above 3 needs a function whose name has no rank."""
    dtypes: tuple[str, ...] = ("float32",)
    layouts: tuple[Layout, ...] = LAYOUTS
    options: tuple[Option, ...] = OPTIONS
    """Options that torch lacks. With none, torch itself can run the calls that it has."""
    option_percent: int = 30
    """How often each option is used."""
    batch: tuple[int, int] = (1, 2)
    channels: tuple[int, int] = (1, 5)
    size: tuple[int, int] = (1, 12)
    """The length of a pooled axis. It may come out longer, where the window needs that."""
    kernel: tuple[int, int] = (1, 5)
    stride: tuple[int, int] = (1, 4)
    dilation: tuple[int, int] = (1, 3)
    square_percent: int = 30
    """How often the kernel, or the stride, is the same on every axis."""
    work: int = 100_000
    """The most planes x outputs x taps. Larger calls are drawn again."""
    least_work: int = 0
    """The least, for calls that are to be too large for the general shader."""


def random_mask(rng: Random, shape: Sequence[int]) -> Mask:
    shape = [1 if rng.randint(0, 3) == 3 else size for size in shape]
    dropped = rng.choice((0, 0, 1, 2))
    dtype = rng.choice(("bool", "bool", "float32", "uint8", "int64", "float16", "float64"))
    return Mask(tuple(shape[dropped:]), dtype)


class Draw:
    """One attempt at a call. A family's function fills `arguments`, and gives the input's shape."""

    def __init__(
        self, rng: Random, knobs: Knobs, name: str, rank: int, dtype: str, shrink: int
    ) -> None:
        """The ranges of `knobs` are divided by `shrink`."""
        self.rng, self.knobs, self.shrink = rng, knobs, shrink
        self.name, self.rank, self.dtype = name, rank, dtype
        self.function = FUNCTIONS[name]
        self.family, self.spelling = self.function.family, self.function.spelling
        self.arguments: dict[str, Any] = {}

    def chance(self, percent: int) -> bool:
        return self.rng.randint(0, 99) >= 100 - percent

    def option(self, name: Option, rarity: int = 1) -> bool:
        """Whether to use an option. One that would crowd out the others has a higher `rarity`."""
        return name in self.knobs.options and self.chance(self.knobs.option_percent // rarity)

    def maybe(self, name: str, values: Sequence[Any], percent: int = 50) -> None:
        if self.chance(percent):
            self.arguments[name] = self.rng.choice(values)

    def within(self, limits: tuple[int, int]) -> int:
        low, high = limits
        return self.rng.randint(low, low + (high - low) // self.shrink)

    def each(self, limits: tuple[int, int], square: bool = True) -> Ints:
        """A number for each pooled axis."""
        if square and self.chance(self.knobs.square_percent):
            return (self.within(limits),) * self.rank
        return tuple(self.within(limits) for _ in range(self.rank))

    def spell(self, values: Sequence[Any]) -> Any:
        """One int for all the axes where that will do, most of the time."""
        alike = len(set(values)) == 1 and isinstance(values[0], int | float)
        return values[0] if alike and not self.chance(25) else tuple(values)

    def sizes(self) -> Ints:
        return self.each(self.knobs.size, square=False)

    def shape(self, sizes: Sequence[int], may_drop_batch: bool = True) -> Ints:
        batch, channels = self.within(self.knobs.batch), self.within(self.knobs.channels)
        unbatched = may_drop_batch and self.spelling != "onnx" and batch and self.chance(15)
        return (channels, *sizes) if unbatched else (batch, channels, *sizes)

    def other_sizes(self) -> list[int]:
        """None to three axes that are not pooled. An empty batch is always among them."""
        batch, channels = self.shape((), may_drop_batch=False)
        choices = ([batch], [batch, channels], [batch, channels], [batch, 2, channels])
        return self.rng.choice(([channels], *choices, []) if batch else choices)

    def name_axes(self, axes: Sequence[int], ndim: int) -> None:
        """Set `dim`."""
        named = [axis - ndim * self.chance(30) for axis in axes]
        self.arguments["dim"] = named[0] if len(named) == 1 else tuple(named)

    def shuffled(self, items: Sequence[_T]) -> list[_T]:
        left = list(items)
        return [left.pop(self.rng.randint(0, len(left) - 1)) for _ in items]

    def add_mask(self, shape: Ints) -> None:
        if self.spelling != "onnx" and self.option("mask"):
            self.arguments["mask"] = random_mask(self.rng, shape)

    def add_weight(self, shape: Ints) -> None:
        """For a sum or an average."""
        if self.spelling != "onnx" and self.dtype in FLOATS and self.option("weight"):
            dtype = self.rng.choice(self.knobs.dtypes) if self.chance(20) else self.dtype
            sizes = random_mask(self.rng, shape).shape
            self.arguments["weight"] = Weight(sizes, dtype if dtype in FLOATS else self.dtype)

    def add_indices(self) -> None:
        if not self.function.has_indices:
            self.maybe("return_indices", (True,))

    def add_fill_value(self) -> None:
        if not self.option("fill_value"):
            return
        values: Sequence[float] = (0, 1) if self.dtype == "bool" else (0, 100)
        if self.dtype in FLOATS:
            values = (0, -1, 0.1, math.inf, math.nan)
        elif self.family in ("sum", "global_sum"):
            values = (0, -1, 2**40)
        self.arguments["fill_value"] = self.rng.choice(values)
