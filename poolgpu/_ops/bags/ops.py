"""The ops over bags: sums, extremes, and reading and writing at an extreme's winners.

Here a *winner* is the winning cell's row-major number over the pooled axes, as int32, and -1 for an
empty bag. Winners always have their planes innermost in memory, as the engines make them. For a
segment that an index does not name, they may hold anything.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import field, replace
from typing import cast

import torch
from torch import Tensor

from poolgpu._ops import overflow
from poolgpu._ops.bags.boxes import SampledBins
from poolgpu._ops.bags.lists import BagPlacement, Bags
from poolgpu._ops.bags.segments import Segments
from poolgpu._ops.op import Bounds, Op, OpCall, Operands, Results, Run, packed, unpacked
from poolgpu._ops.order import WinnerScatterAdd
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.sums import SUM
from poolgpu._ops.tensors import assert_on_device, bits, constant, result_strides, working_dtype
from poolgpu._platform.devices import is_captured


class BagOp(Op):
    """An op whose windows are bags, which the operand `places` describes: boxes or segments.

    Its `window` only gives the sizes. A bag's weights add up to at most `window.cells`.
    """

    placement: BagPlacement
    order: tuple[int, ...]
    """The last dimensions of a result, counted from the end, with the outermost in memory first."""

    operands = ("x", "places")  # type: tuple[str, ...]
    fill = 0  # type: float
    """The result of an empty bag."""
    is_checked = False  # type: bool
    """Whether an earlier op has checked the places, so that the host need not wait again."""

    def bags(self, places: Tensor, dtype: torch.dtype) -> Iterator[Bags]:
        """The bag of each row of the result, for an input of `dtype`."""
        return self.placement.bags(places, self.window, self.transposed, working_dtype(dtype))

    def check(self, operands: Operands, bounds: Bounds) -> None:
        if self.is_checked:
            return
        if is_captured(places := operands[1]):
            assert_on_device(self.placement.faults(places, self.window))
        else:
            self.placement.check(places, self.window)

    def batched(self, run: Run, operands: Operands) -> Results:
        x, places, *others = operands
        if not len(places):  # There is no sample, so any windows give the shape.
            own = self.placement.example(places.new_empty(places.shape[1:]), self.window)
            return run(self, x, own.to(places.device), *others)
        if places.stride(0) == 0:  # All samples have the same windows.
            return run(self, x, places[0], *others)
        samples = [unpacked(run(self, *sample)) for sample in zip(*operands, strict=True)]
        return packed([torch.stack(results) for results in zip(*samples, strict=True)])

    def aten_names(self) -> tuple[str, ...]:
        return ()

    def new_results(self, x: Tensor) -> list[Tensor]:
        rank = len(self.sizes)
        shape = (*x.shape[:-rank], *self.sizes)
        dims = list(range(-len(shape), 0))
        orders = [*dims[: -len(self.order)], *self.order], [*dims[-rank:], *dims[:-rank]]
        results = []
        for dtype, order in zip(self.dtypes(x.dtype), orders, strict=False):
            steps = result_strides([shape[dim] for dim in order], 0, False)
            strides = [steps[order.index(dim)] for dim in dims]
            results.append(x.new_empty_strided(shape, strides, dtype=dtype))
        return results

    def trivial_results(self, x: Tensor) -> list[Tensor]:
        if x.numel() and all(self.window.outs) and all(self.window.sizes):
            return []
        results = self.new_results(x)
        for result, value in zip(results, (self.fill, -1), strict=False):
            bits(result).copy_(constant(value, result))
        return results

    def bound(self, magnitude: float) -> float:
        return max(magnitude * self.window.cells, abs(self.fill) if math.isfinite(self.fill) else 0)


class BagSum(BagOp):
    """Each bag's weighted sum, or the transpose of that."""

    is_mean: bool = False
    """Whether a segment's sum is divided by its length. Integers truncate toward 0."""
    fill: float = 0
    transposed: bool = False
    is_scaled: bool = False
    """Whether a mean's cells and divisor are first scaled down, so that no sum overflows."""
    is_checked: bool = False

    reducer = SUM

    @property
    def is_average(self) -> bool:
        return self.is_mean

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (dtype if dtype.is_floating_point else torch.int64,)

    def bags(self, places: Tensor, dtype: torch.dtype) -> Iterator[Bags]:
        if not (self.is_mean and isinstance(self.placement, Segments)):
            yield from super().bags(places, dtype)
            return
        (bags,) = super().bags(places, dtype)
        lengths = self.placement.lengths(places, self.window).clamp(min=1).to(working_dtype(dtype))
        if self.transposed:
            yield bags._replace(weights=lengths.reciprocal_().index_select(0, bags.rows))
        elif self.is_scaled:
            scale = 1 / overflow.headroom(self)
            weights = lengths.new_full(bags.rows.shape, scale)
            yield bags._replace(weights=weights, divisors=lengths * scale)
        else:
            yield bags._replace(divisors=lengths)

    def without_overflow(
        self,
        compute: Callable[["BagSum", Tensor], Tensor],
        x: Tensor,
        places: Tensor,
        may_read: bool,
    ) -> Tensor:
        """What `compute` gives for this op, under the guard of `overflow.py` if it is a mean."""
        if self.transposed or not overflow.needs_guard(self, x.dtype):
            return compute(self, x)
        attempts = overflow.Attempts(
            lambda: compute(self, x),
            lambda: compute(replace(self, is_scaled=True), x),
            lambda: self._in_halves(compute, x, places),
        )
        return overflow.guard(self, x, attempts, nullcontext if may_read else None)

    def _in_halves(
        self, compute: Callable[["BagSum", Tensor], Tensor], x: Tensor, places: Tensor
    ) -> Tensor:
        assert isinstance(self.placement, Segments)
        lengths = self.placement.lengths(places, self.window).to(x.device).clamp(min=1)
        # An empty segment gives the halves of the fill, which its divisor of 1 leaves as they are.
        halves = zip(overflow.halves(x), divmod(int(self.fill), 1 << 32), strict=True)
        high, low = (
            compute(replace(self, is_mean=False, fill=fill), half) for half, fill in halves
        )
        return high.copy_(overflow.quotient(high, low, lengths, self.window.cells))

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        transpose = replace(self, fill=0, transposed=not self.transposed, is_checked=True)
        return (run(transpose, grad, *saved),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        return run(replace(self, fill=0, is_checked=True), tangents[0], *saved)


class BagExtreme(BagOp):
    """Each bag's greatest or least cell. If entries have weights, it compares the products."""

    reducer: Reducer = field()
    fill: float = 0
    keeps_winners: bool = False
    is_checked: bool = False

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (dtype, torch.int32) if self.keeps_winners else (dtype,)

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        return replace(self, keeps_winners=is_differentiated), operands

    def finish(self, run: Run, operands: Operands, results: Results) -> Results:
        return unpacked(results)[0]

    def saves(self, operands: Operands, results: Operands) -> Operands:
        x, places = operands
        winners = results[1] if self.keeps_winners else None
        return places, winners, x if isinstance(self.placement, SampledBins) else None

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        scatter = BagScatterAdd(self.window, self.placement, self.order)
        return (run(scatter, self._weighted(run, grad, saved), *saved[:2]),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        gather = BagGather(self.window, self.placement, self.order)
        return self._weighted(run, run(gather, tangents[0], *saved[:2]), saved)

    def _weighted(self, run: Run, y: Tensor, saved: Operands) -> Tensor:
        """`y` times the weight of each winner, if it has one: the result over the winning cell."""
        places, winners, x = saved
        if x is None:
            return y
        best = run(replace(self, keeps_winners=False, is_checked=True), x.detach(), places)
        cell = run(BagGather(self.window, self.placement, self.order), x.detach(), places, winners)
        return y * torch.where(best == 0, 0, best / cell)


class BagGather(BagOp):
    """The cell of `x` at each winner, and 0 for none."""

    operands = ("x", "places", "winners")
    is_checked = True

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        transpose = BagGather if self.transposed else BagScatterAdd
        return (run(transpose(self.window, self.placement, self.order), grad, *saved),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        return run(self, tangents[0], *saved)


class BagScatterAdd(BagGather):
    """The transpose of `BagGather`: adds each bag's value to its winner's cell."""

    reducer = WinnerScatterAdd.reducer
    transposed = True


class Swapped(Op):
    """The op `of` on tensors whose first two dimensions are swapped, as users have them.

    It spares a call its views, which are nodes for autograd. Only a shortcut runs it.
    """

    of: BagOp

    operands = ("x", "places")

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return self.of.dtypes(dtype)

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        own, _ = self.of.prepare(run, operands, is_differentiated)
        return replace(self, of=cast(BagOp, own)), operands

    def finish(self, run: Run, operands: Operands, results: Results) -> Results:
        return self.of.finish(run, operands, results)

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return self.of.saves(operands, results)

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        places, *others = saved
        swapped = [each if each is None else each.transpose(0, 1) for each in others]
        (found,) = self.of.backward(run, (places.detach(), *swapped), needs, grad.transpose(0, 1))
        return (found.transpose(0, 1),)

    def aten_names(self) -> tuple[str, ...]:
        return ()
