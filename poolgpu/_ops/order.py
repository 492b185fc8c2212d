"""Order statistics (max, min, quantiles, mode), and the ops that read and write at their winners.

A window's *winner* is the tap that gave its result, as its row-major number in
`window.trimmed()`, read as unsigned. All bits set means that the window held no cell. Winners are
all that backward needs, and they take an eighth of the room of torch's indices.
"""

import math
from collections.abc import Sequence
from dataclasses import field
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from poolgpu._ops.geometry.window import Window
from poolgpu._ops.op import Op, OpCall, Operands, Results, Run
from poolgpu._ops.ranks import MIDDLE, Rank
from poolgpu._ops.records import record
from poolgpu._ops.reducer import ORDERED, Reducer, nan_or_zero
from poolgpu._ops.tensors import working_dtype


def _least(dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return -math.inf
    return 0 if dtype == torch.bool else torch.iinfo(dtype).min


def _greatest(dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return math.inf
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max


_statistic = partial(Reducer, dtypes=ORDERED, picks_cell=True)
MAX = _statistic("max", empty=_least)
MIN = _statistic("min", empty=_greatest, prefers_least=True)
_of_sorted = partial(_statistic, empty=nan_or_zero, is_associative=False)
MEDIAN, QUANTILE, MODE = map(_of_sorted, ("median", "quantile", "mode"))
# Lp norms with an infinite p.
ABS_MAX = _statistic("absmax", is_absolute=True)
ABS_MIN = _statistic("absmin", is_absolute=True, prefers_least=True)


def winner_dtype(window: Window) -> torch.dtype:
    """The narrowest dtype that holds the window's winners."""
    if window.cells <= 0xFF:
        return torch.uint8
    return torch.int16 if window.cells <= 0xFFFF else torch.int32


@record
class Numbering(NamedTuple):
    """How winners are reported as indices. The default is torch's: int64, row-major in a plane."""

    bits: Literal[32, 64] = 64
    column_major: bool = False
    whole_tensor: bool = False


class OrderStatistic(Op):
    """The cell that `reducer` picks in each window. `starts` places listed windows."""

    reducer: Reducer = field()  # Without `field`, it would inherit `Op.reducer` as a default.
    numbering: Numbering | None = None
    """If given, the call also returns the cells' indices."""
    keeps_winners: bool = False
    """Whether the engine also returns the winners."""
    rank: Rank = MIDDLE
    """For a median or a quantile."""

    operands = ("x", "mask", "starts")  # type: tuple[str, ...]

    @property
    def winners_advance(self) -> bool:
        return self.reducer.is_associative and self.window.footprint is None

    @property
    def own_rank(self) -> Rank | None:
        """`rank`, if the reducer has one."""
        return self.rank if self.reducer in (MEDIAN, QUANTILE) else None

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (dtype, winner_dtype(self.window)) if self.keeps_winners else (dtype,)

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        if self.numbering is None and not is_differentiated:
            return self, operands
        # `replace` would take twice as long.
        return type(self)(self.window, self.reducer, self.numbering, True, self.rank), operands

    def finish(self, run: Run, operands: Operands, results: Any) -> Results:
        if self.numbering is None:
            return results[0] if self.keeps_winners else results
        return results[0], run(Indices(self.window, self.numbering), results[1], operands[2])

    def saves(self, operands: Operands, results: Operands) -> Operands:
        x, _, starts = operands
        winners = results[1] if self.keeps_winners else None
        return winners, starts, x if self.reducer.is_absolute else None

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        scatter_add = WinnerScatterAdd(self.window, self.winners_advance)
        return (run(scatter_add, self._signed(run, grad, saved), *saved[:2]),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        gather = WinnerGather(self.window, self.winners_advance)
        return self._signed(run, run(gather, tangents[0], *saved[:2]), saved)

    def aten_names(self) -> tuple[str, ...]:
        name = self.window.aten_name("max")
        return (f"{name}_with_indices" if self.numbering and name.startswith("max") else name,)

    def _signed(self, run: Run, y: Tensor, saved: Operands) -> Tensor:
        """`y` times the slope of `abs` at each winner, if the reducer takes absolute values."""
        winners, starts, x = saved
        if x is None:
            return y
        return y * run(WinnerGather(self.window), x.detach(), winners, starts).sign()


class Blend(OrderStatistic):
    """A quantile whose `rank` may lie between two cells.

    Beside the lower cell's winner it keeps the upper one's, and the weight of the upper one. Where
    that is 0, there is no upper winner.
    """

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        winner = winner_dtype(self.window)
        return (dtype, winner, winner, working_dtype(dtype)) if self.keeps_winners else (dtype,)

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return results[1:]

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        (lower, upper, weight), add = saved, WinnerScatterAdd(self.window, winners_advance=False)
        shares = run(add, grad * (1 - weight), lower, None), run(add, grad * weight, upper, None)
        return (torch.add(*shares).to(grad.dtype),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        (*winners, weight), gather = saved, WinnerGather(self.window, winners_advance=False)
        lower, upper = (run(gather, tangents[0], each, None) for each in winners)
        return (lower * (1 - weight) + upper * weight).to(lower.dtype)


class WinnerGather(Op):
    """The cell of `x` at each winner; 0 for none and for constant padding."""

    winners_advance: bool = True
    """Whether a later window's winner never lies before an earlier one's along the last axis.
    That is true of max and min in a box, and lets the transpose take a shorter way."""

    operands = ("x", "winners", "starts")

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        transpose = WinnerGather if self.transposed else WinnerScatterAdd
        return (run(transpose(self.window, self.winners_advance), grad, *saved),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        return run(self, tangents[0], *saved)


class WinnerScatterAdd(WinnerGather):
    """The transpose of `WinnerGather`: adds each window's value to its winner's cell."""

    reducer = Reducer("put", state_values=2, is_associative=False)
    transposed = True


class Indices(Op):
    """Each winner's cell as an index; -1 for none and for constant padding."""

    numbering: Numbering

    operands = ("winners", "starts")
    reducer = Reducer("indices", is_associative=False)

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (torch.int32 if self.numbering.bits == 32 else torch.int64,)

    def batched(self, run: Run, operands: Operands) -> Results:
        indices = run(self, *operands)
        if not self.numbering.whole_tensor:
            return indices
        # Each sample is a whole tensor of its own.
        planes = indices.shape[1 : -len(self.window.axes)]
        cells = math.prod([*planes, *self.window.sizes])
        return torch.where(indices < 0, indices, indices % torch.sym_max(cells, 1))
