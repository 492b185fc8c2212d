"""Runs an op in shaders: lowers it to problems, plans each, and executes the plans."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from poolgpu._engines.webgpu import bags, chunking, lowering, overlap, transfer
from poolgpu._engines.webgpu.device import CompileError, Job, get_device, openmp
from poolgpu._engines.webgpu.problems import Lowered
from poolgpu._engines.webgpu.profile_store import tuned
from poolgpu._engines.webgpu.tensors import DTYPES, Order, empty
from poolgpu._errors import UnavailableError
from poolgpu._ops import overflow
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.norms import Norm, Weighted
from poolgpu._ops.op import Op, Operands, entry_for, packed
from poolgpu._ops.order import Indices, OrderStatistic, WinnerGather, WinnerScatterAdd
from poolgpu._ops.smooth import Gradient, Smooth, Tangent
from poolgpu._ops.sums import Reduce, Sum
from poolgpu._ops.tensors import bounds
from poolgpu._ops.unpooling import Gather, Invert
from poolgpu.shaders._planner import Plan, plan
from poolgpu.shaders._problem import Problem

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
    Invert: lowering.invert,
    Gather: lowering.gather,
    BagOp: bags.over_bags,
}
"""Each is called as `lower(op, runner, *operands)`, for an op that has cells and windows."""


class Runner:
    """Subclasses keep results on the device, or only note the plans."""

    forced: tuple[str, ...] = ()
    """For tests: the variants to use wherever they can be."""
    home = transfer.CPU
    """Where the results of pieces are put together."""
    has_data = True

    def run(self, op: Op, *operands: Any) -> Any:
        self.check(op, operands)
        if self.has_data and overflow.may_overflow(op, operands[0].dtype):
            return self.average(op, *operands)
        return self._run(op, *operands)

    def _run(self, op: Op, *operands: Any) -> Any:
        if (lower := entry_for(op, TABLE)) is None:
            raise NotImplementedError(f"webgpu has no code for {type(op).__name__}")
        return packed(op.trivial_results(operands[0]) or lower(op, self, *operands))

    def average(self, op: Sum, x: Tensor, mask: Tensor | None) -> Tensor:
        return overflow.guarded(self._run, op, self._run(op, x, mask), x, mask, openmp.checking)

    def check(self, op: Op, operands: Operands) -> None:
        op.check(operands, bounds)

    def plan(self, problem: Problem) -> Plan:
        device = get_device()
        limits = tuned(device.limits, device.info)
        if problem.arithmetic.values.name == "float64" and not (limits.f64 and limits.int64):
            raise UnavailableError(f"the adapter {device.info.name} has no float64 shaders")
        return plan(problem, limits, self.forced, device.refused)

    def solve(self, lowered: Lowered, operands: Mapping[str, Tensor]) -> list[Tensor]:
        """The problem's targets, on the device of its first operand."""
        while True:
            # Each failure rules out one more shader, until the planner has none left.
            with contextlib.suppress(CompileError):
                return self.attempt(lowered, operands)

    def attempt(self, lowered: Lowered, operands: Mapping[str, Tensor]) -> list[Tensor]:
        problem, shape, order = lowered
        first = next(iter(operands.values()))
        whole = self.plan(problem)
        if whole.fits and whole.is_lean and not chunking.needs_padded_copy(problem):
            results = self.execute(problem, whole, operands, shape, order)
        else:
            dtypes = [DTYPES[target.format.name] for target in problem.targets]
            results = [empty(shape, order, dtype, self.home) for dtype in dtypes]
            chunking.run(self, problem, operands, results, order)
        return results if first.is_cpu else [result.to(first.device) for result in results]

    def execute(
        self,
        problem: Problem,
        plan: Plan,
        operands: Mapping[str, Tensor],
        shape: tuple[int, ...],
        order: Order,
    ) -> list[Tensor]:
        """Run a plan that fits."""
        if parts := overlap.parts(problem, shape, order):
            planned = [(part, self.plan(part.problem)) for part in parts]
            return overlap.execute(planned, operands, shape, order)

        def work(job: Job) -> list[Tensor]:
            buffers = transfer.upload_operands(job, problem, plan, operands, order)
            results = transfer.record(job, problem, plan, buffers)
            job.submit(*results, is_last=True)
            return [
                transfer.receive(job, result, transfer.layout(shape, order, plan.arrays[t.buffer]))
                for result, t in zip(results, problem.targets, strict=True)
            ]

        return get_device().run(work)


RUNNER = Runner()
