"""The Triton engine, as dispatch sees it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.base import Engine, Estimate, Report
from poolgpu._engines.triton import bags, driver, norms, smooth, sorting, sums, winners
from poolgpu._engines.triton.bags import smooth as segment_smooth
from poolgpu._engines.triton.launch import is_recording, recording
from poolgpu._engines.triton.traversals import plan
from poolgpu._errors import DeviceError, UnavailableError
from poolgpu._ops.bags.boxes import Bins
from poolgpu._ops.bags.composite import Composite
from poolgpu._ops.bags.ops import BagExtreme, BagGather, BagOp, BagScatterAdd, BagSum
from poolgpu._ops.bags.smooth import SegmentGradient, SegmentSmooth, SegmentTangent
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.fused_norms import KeptNorm
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.norms import Norm, Weighted
from poolgpu._ops.op import Op, OpCall, Operands, Results, entry_for
from poolgpu._ops.order import MODE, Indices, OrderStatistic, WinnerGather, WinnerScatterAdd
from poolgpu._ops.smooth import Gradient, Smooth, Tangent
from poolgpu._ops.sums import Sum
from poolgpu._platform.devices import has_float64
from poolgpu._platform.torch_private import is_transforming, may_have_tangents


def _order_statistic(op: OrderStatistic, *operands: Any) -> list[Tensor]:
    return (sorting.statistic if op.reducer.sorts else winners.extreme)(op, *operands)


TABLE: Mapping[type[Op], Callable[..., list[Tensor]]] = {
    Sum: sums.window_sum,
    MinCountMask: sums.min_count_mask,
    FillEmpty: sums.fill_empty,
    OrderStatistic: _order_statistic,
    WinnerGather: winners.gather,
    WinnerScatterAdd: winners.scatter_add,
    Indices: winners.indices,
    Norm: norms.norm,
    Weighted: norms.weighted,
    Smooth: smooth.statistic,
    Gradient: smooth.gradient,
    Tangent: smooth.tangent,
    BagSum: bags.bag_sum,
    BagExtreme: bags.bag_extreme,
    BagGather: bags.bag_gather,
    BagScatterAdd: bags.bag_scatter_add,
    Composite: lambda op, *operands: op.composed(TritonEngine().compute, *operands),
    SegmentSmooth: segment_smooth.statistic,
    SegmentGradient: segment_smooth.gradient,
    SegmentTangent: segment_smooth.tangent,
}


def lack(op: Op, x: Tensor) -> str | None:
    """What the kernels lack for `op` on `x`, or None if they can run it."""
    if op.window.placement == "listed":
        return "fractional pooling"
    if op.reducer is MODE and not isinstance(op, BagOp):
        return "the mode"
    if entry_for(op, TABLE) is None:
        return "unpooling" if op.window.placement == "indexed" else type(op).__name__
    if isinstance(op, BagOp):
        is_able = not isinstance(op.placement, Bins) or has_float64(x.device)
        return None if is_able else "boxes on a device without float64"
    if not (x.is_floating_point() or isinstance(op, MinCountMask | FillEmpty | Indices)):
        return str(x.dtype)
    return None


@functools.lru_cache(maxsize=512)
def _misfit(window: Window, sorts: bool) -> str | None:
    """Why the traversals cannot take these windows. Few of any real use are so."""
    refusal = sorting.refusal if sorts else plan.refusal
    reason = None if window.placement == "indexed" else refusal(window)
    return reason and f"Triton has no kernel where {reason}"


class TritonEngine(Engine):
    name = "triton"
    table = TABLE

    def refusal(self, op: Op, operands: Operands) -> str | None:
        if not driver.is_installed():
            return driver.NOT_INSTALLED
        if reason := lack(op, operands[0]):
            return f"Triton has no kernel for {reason}"
        is_known = op.window.is_static() and isinstance(op.window.padding_value, int | float)
        return _misfit(op.window, op.reducer.sorts) if is_known else None

    def estimate(
        self, ops: Sequence[Op], planes: tuple[int, ...], dtype: torch.dtype, to_beat: float
    ) -> Estimate:
        return Estimate(0, "Triton has one")

    def run(self, op: Op, *operands: Any) -> Results:
        _check(op, operands[0])
        if not is_recording() and (reason := driver.obstacle(operands[0].device)):
            raise UnavailableError(reason)
        return super().run(op, *operands)

    def adapt(self, op: Op, operands: Operands, is_differentiated: bool) -> Op:
        if type(op) is not Norm or not is_differentiated:
            return op
        # Forward mode and `torch.func` differentiate what is kept, and would compute it twice.
        return op if may_have_tangents() or is_transforming() else KeptNorm.of(op)

    def explain(
        self, ops: Sequence[OpCall], input: Tensor, outputs: Sequence[Tensor], is_resident: bool
    ) -> Report:
        """With no accelerator it still gives the plan."""
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator and (reason := driver.obstacle(accelerator)):
            raise UnavailableError(reason)
        with recording() as launches:
            for op, operands in ops:
                _check(op, operands[0])
                planned: Operands = [x if x is None else x.to("meta") for x in operands]
                if not op.trivial_results(planned[0]):
                    self.code_for(op)(op, *planned)
        return Report(
            lines=tuple([f"  {each.name}, {each.programs:,} programs" for each in launches])
        )


def _check(op: Op, x: Tensor) -> None:
    if reason := lack(op, x):
        raise DeviceError(f"Triton has no kernel for {reason}. The default backend runs it")
    if reason := _misfit(op.window, op.reducer.sorts):
        raise DeviceError(reason)
