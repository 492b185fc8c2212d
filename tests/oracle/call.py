"""One call as plain data. Its `repr` is the Python that makes it again."""

import importlib
from dataclasses import dataclass
from typing import NamedTuple


class Mask(NamedTuple):
    """Stands for a random `mask`."""

    shape: tuple[int, ...]
    dtype: str = "bool"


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


@dataclass(frozen=True)
class Call:
    """`function(input, **arguments)` on an input of some shape, dtype and layout.

    `function` is a name in `poolgpu.functional`, or `onnx.NAME`. Tensor arguments are stand-ins
    (`Mask`, `Exponent`, `Indices`, `Samples`) that a seed fills. `layout` is one of `LAYOUTS`.

    A call with a `flaw` must raise an `ArgumentError` whose message matches that pattern.
    """

    function: str
    shape: tuple[int, ...]
    arguments: dict
    dtype: str = "float32"
    layout: str = "contiguous"
    flaw: str | None = None

    def target(self):
        """The public function of poolgpu that the call names."""
        module, _, name = self.function.rpartition(".")
        return getattr(importlib.import_module(f"poolgpu.{module or 'functional'}"), name)
