"""Max, min and median, and the primitives that read and write at their winners."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._backends.interface import Backend, winner_dtype
from poolgpu._ops.primitive import Operands, Primitive, blank, register
from poolgpu._reducers import Numbering, Pick
from poolgpu._window import Window


@dataclasses.dataclass
class Select(Primitive):
    """The values and the winners. An op cannot return `None`, so unwanted winners are empty."""

    window: Window
    pick: Pick
    keep_winners: bool

    def run(self, backend: Backend, *operands: Any) -> Any:
        x, mask, starts = operands
        values, winners = backend.select(x, self.window, self.pick, mask, starts, self.keep_winners)
        return values, self._no_winners(x) if winners is None else winners

    def blank(self, *operands: Any) -> Any:
        x, window = operands[0], self.window
        values = blank(x, window, window.outs, x.dtype)
        if self.keep_winners:
            return values, blank(x, window, window.outs, winner_dtype(window))
        return values, self._no_winners(x)

    def saves(self, operands: Operands, result: Any) -> Operands:
        x, _, starts = operands
        return result[1], starts, x if self.pick in ("absmax", "absmin") else None

    def backward(self, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        put = Put(self.backend, self.window, self.pick)
        return (put(self._signed(grad, saved), *saved[:2]),)

    def jvp(self, saved: Operands, tangents: Operands) -> Any:
        take = Take(self.backend, self.window, self.pick)
        return self._signed(take(tangents[0], *saved[:2]), saved), None

    def broadcast_ranks(self, ranks: Sequence[int]) -> dict[int, int]:
        return {1: ranks[0]}

    def batched(self, size: int, operands: Operands) -> Any:
        values, winners = self(*operands)
        return values, winners if self.keep_winners else winners.expand(size, 0)

    def _signed(self, y: Tensor, saved: Operands) -> Tensor:
        """`y` times the slope of `abs` at each winner, where the pick takes one."""
        winners, starts, x = saved
        if x is None:
            return y
        return y * Take(self.backend, self.window, self.pick)(x.detach(), winners, starts).sign()

    @staticmethod
    def _no_winners(x: Tensor) -> Tensor:
        return x.new_empty(0, dtype=torch.uint8)


@dataclasses.dataclass
class _AtWinners(Primitive):
    window: Window
    pick: Pick

    def saves(self, operands: Operands, result: Any) -> Operands:
        return operands[1:]

    def jvp(self, saved: Operands, tangents: Operands) -> Any:
        return self(tangents[0], *saved)


class Take(_AtWinners):
    def run(self, backend: Backend, *operands: Any) -> Any:
        x, winners, starts = operands
        return backend.take(x, winners, self.window, starts)

    def blank(self, *operands: Any) -> Any:
        return blank(operands[0], self.window, self.window.outs, operands[0].dtype)

    def backward(self, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (Put(self.backend, self.window, self.pick)(grad, *saved),)


class Put(_AtWinners):
    def run(self, backend: Backend, *operands: Any) -> Any:
        y, winners, starts = operands
        return backend.put(y, winners, self.window, self.pick, starts)

    def blank(self, *operands: Any) -> Any:
        return blank(operands[0], self.window, self.window.sizes, operands[0].dtype)

    def backward(self, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (Take(self.backend, self.window, self.pick)(grad, *saved),)


@dataclasses.dataclass
class Indices(Primitive):
    window: Window
    numbering: Numbering

    def run(self, backend: Backend, *operands: Any) -> Any:
        winners, starts = operands
        return backend.indices(winners, self.window, self.numbering, starts)

    def blank(self, *operands: Any) -> Any:
        dtype = torch.int32 if self.numbering.bits == 32 else torch.int64
        return blank(operands[0], self.window, self.window.outs, dtype)

    def batched(self, size: int, operands: Operands) -> Any:
        indices = self(*operands)
        if not self.numbering.whole_tensor:
            return indices
        # Each sample is a whole tensor of its own.
        planes = indices.shape[1 : -len(self.window.axes)]
        cells = math.prod([*planes, *self.window.sizes])
        return torch.where(indices < 0, indices, indices % torch.sym_max(cells, 1))


register(Select, "Tensor x, Tensor? mask, Tensor? starts", "(Tensor, Tensor)")
register(Take, "Tensor x, Tensor winners, Tensor? starts")
register(Put, "Tensor y, Tensor winners, Tensor? starts")
register(Indices, "Tensor winners, Tensor? starts")
