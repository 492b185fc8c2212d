"""Runs an op in shaders: lowers it to problems, plans each, and executes the plans."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from poolgpu._engines.webgpu import bags, chunking, lowering, transfer
from poolgpu._engines.webgpu.device import CompileError, openmp
from poolgpu._engines.webgpu.planning import plan_for
from poolgpu._engines.webgpu.tensors import Lowered, Tensors, on_device_of
from poolgpu._ops import overflow
from poolgpu._ops.bags.composite import Composite
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.bags.smooth import SegmentSmooth
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.norms import Norm, Weighted
from poolgpu._ops.op import Op, entry_for, packed
from poolgpu._ops.order import Indices, OrderStatistic, WinnerGather, WinnerScatterAdd
from poolgpu._ops.smooth import Gradient, Smooth, Tangent
from poolgpu._ops.sums import Reduce
from poolgpu._ops.tensors import bounds
from poolgpu._ops.unpooling import Gather, Invert
from poolgpu._platform.pages import on_huge_pages
from poolgpu.shaders._planner import Plan

TABLE: Mapping[type[Op], Callable[..., list[Tensor]]] = {
    Reduce: lowering.reduce,
    OrderStatistic: lowering.order_statistic,
    MinCountMask: lowering.min_count_mask,
    FillEmpty: lowering.fill_empty,
    Smooth: lowering.smooth,
    Gradient: lowering.gradient,
    Tangent: lowering.tangent,
    WinnerGather: lowering.winner_gather,
    WinnerScatterAdd: lowering.winner_scatter_add,
    Indices: lowering.indices,
    Norm: lowering.norm,
    Weighted: lowering.weighted,
    Invert: lowering.indexed,
    Gather: lowering.indexed,
    BagOp: bags.over_bags,
    Composite: lambda op, runner, *operands: op.composed(runner.compute, *operands),
    SegmentSmooth: bags.over_bags,
}
"""Each is called as `lower(op, runner, *operands)`, for an op that has cells and windows."""


class Runner:
    """Takes torch tensors, and gives torch tensors. Each method calls the next one below it.

    `DryRun` and `ResidentRunner` go the same way with meta tensors. The first replaces `execute`,
    to list the plans, and the second `attempt`, to leave the results on the device.
    """

    def run(self, op: Op, *operands: Any) -> Any:
        """Adds the steps that read values on the host: the op's check, and the overflow guard."""
        op.check(operands, bounds)
        x, y = operands[0], self.compute(op, *operands)
        if overflow.may_overflow(op, x.dtype):
            return overflow.guarded(self.compute, op, y, x, operands[1], openmp.checking)
        return y

    def compute(self, op: Op, *operands: Any) -> Any:
        """Calls the op's lowering, which hands one problem or more to `solve`."""
        if (lower := entry_for(op, TABLE)) is None:
            raise NotImplementedError(f"webgpu has no code for {type(op).__name__}")
        return packed(op.trivial_results(operands[0]) or lower(op, self, *operands))

    def solve(self, lowered: Lowered, operands: Tensors) -> list[Tensor]:
        """The problem's targets, on the device of its first operand."""
        while True:
            # Each failure rules out one more shader, until the planner has none left.
            with contextlib.suppress(CompileError):
                return self.attempt(lowered, operands)

    def attempt(self, lowered: Lowered, operands: Tensors) -> list[Tensor]:
        """Plans the problem, and executes it whole or in pieces."""
        plan = plan_for(lowered.problem)
        if plan.fits and plan.is_lean and not chunking.needs_padded_copy(lowered.problem):
            results = self.execute(lowered, plan, operands)
        else:
            results = chunking.run(self.execute, lowered, operands)
        return on_device_of(next(iter(operands.values())), results)

    def execute(self, lowered: Lowered, plan: Plan, operands: Tensors) -> list[Tensor]:
        """Runs a plan that fits the adapter's limits."""
        return transfer.round_trip(lowered, plan, operands)

    def contiguous(self, view: Tensor) -> Tensor:
        """A contiguous copy of a view of one of this runner's results."""
        return on_huge_pages(view.new_empty(view.shape)).copy_(view)


RUNNER = Runner()
