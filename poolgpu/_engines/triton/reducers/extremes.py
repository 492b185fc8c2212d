"""Max and min: among ties the first cell wins, and the last NaN beats all."""

import math
from dataclasses import dataclass, replace

import torch

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import Site
from poolgpu._engines.triton.reducers.base import Reducer


@dataclass(frozen=True)
class Extreme(Reducer):
    """The state is the best cell, and with `has_taps` its tap, which is -1 for none."""

    cells: torch.dtype
    taps: torch.dtype
    """A signed dtype that holds the taps."""
    prefers_least: bool
    is_absolute: bool
    keeps_taps: bool

    is_idempotent = enters_empty = True

    @property
    def cost(self) -> int:  # type: ignore[override]
        return 8 if self.has_taps else 4

    @property
    def has_taps(self) -> bool:
        return self.keeps_taps or self.is_absolute

    @property
    def empty(self) -> tuple[float, ...]:
        least = 0 if self.is_absolute else -math.inf
        return (math.inf if self.prefers_least else least, -1)[: 1 + self.has_taps]

    @property
    def stored(self) -> tuple[torch.dtype, ...]:
        return (self.cells, self.taps)[: 1 + self.has_taps]

    def enter(self, source: Site) -> State:
        x = source.read("x", other=self.empty[0])
        return (abs(x) if self.is_absolute else x, 0)[: 1 + self.has_taps]

    def _beats(self, b: Number, a: Number) -> Number:
        return b < a if self.prefers_least else b > a

    def combine(self, a: State, b: State) -> State:
        is_b = self._beats(b[0], a[0]) | (b[0] != b[0])
        return tl.either(is_b | (a[1] < 0) if self.has_taps else is_b, b, a)

    def merge(self, a: State, b: State) -> State:
        is_first = b[1].to(torch.uint32) < a[1].to(torch.uint32)
        is_last_nan = (b[0] != b[0]) & ((a[0] == a[0]) | (b[1] > a[1]))
        return tl.either(self._beats(b[0], a[0]) | (b[0] == a[0]) & is_first | is_last_nan, b, a)

    def unordered(self) -> Reducer:
        return replace(self, keeps_taps=True)  # Even values need them: 0 ties with -0.

    def moved(self, state: State, taps: Number) -> State:
        return (state[0], tl.where(state[1] < 0, -1, state[1] + taps)) if self.has_taps else state

    def finish(self, state: State, target: Site) -> State:
        return (tl.where(state[1] < 0, 0, state[0]), state[1]) if self.is_absolute else state
