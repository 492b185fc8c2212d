"""The shaders' part of `explain`: plans a call without running it, and describes the plans."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.base import Report
from poolgpu._engines.webgpu import transfer
from poolgpu._engines.webgpu.device import allocation_bytes, get_device
from poolgpu._engines.webgpu.planning import plan_for
from poolgpu._engines.webgpu.runner import Runner
from poolgpu._engines.webgpu.tensors import Lowered, Tensors, new_results
from poolgpu._ops.op import Op, OpCall, Results
from poolgpu.shaders._planner import Choice, Plan
from poolgpu.shaders._problem import Array, Problem


class PlannedJob(NamedTuple):
    problem: Problem
    plan: Plan
    peak_bytes: int
    """The device memory that is in use while it runs."""


class DryRun(Runner):
    """Lists the jobs of one call in `jobs`. Its results are meta tensors."""

    def __init__(self) -> None:
        self.jobs: list[PlannedJob] = []
        self._earlier_results_bytes = 0

    def run(self, op: Op, *operands: Any) -> Results:
        """It reads no values, so it neither checks the operands nor guards against overflow."""
        named = dict(zip(op.operands, operands, strict=True))
        if (starts := named.get("starts")) is not None and starts.is_meta:
            # Cutting fractional windows into pieces reads their starts. Evenly spaced ones will do.
            even = [
                torch.linspace(0, a.size - a.kernel, a.out, device="cpu") for a in op.window.axes
            ]
            named["starts"] = torch.cat(even).int().expand(starts.shape)
        with torch.no_grad():
            return self.compute(op, *named.values())

    def attempt(self, lowered: Lowered, operands: Tensors) -> list[Tensor]:
        problem = lowered.problem
        tables = [table.buffer for table in problem.tables]  # Cutting into pieces reads these.
        operands = {name: x if name in tables else x.to("meta") for name, x in operands.items()}
        results = super().attempt(lowered, operands)
        if plan_for(problem).fits:
            self._earlier_results_bytes += _results_bytes(problem)
        return results

    def execute(self, lowered: Lowered, plan: Plan, operands: Tensors) -> list[Tensor]:
        peak = self._earlier_results_bytes
        for part in transfer.parts(lowered, plan):
            peak += _allocated(part.plan.arrays.values())
            if not get_device().shares_memory:
                peak += _allocated(part.problem.arrays.values())  # their staging buffers
        self.jobs.append(PlannedJob(lowered.problem, plan, peak))
        return new_results(lowered, "meta")


def report(
    ops: Sequence[OpCall], input: Tensor, outputs: Sequence[Tensor], is_resident: bool
) -> Report:
    dry_run = DryRun()
    for op, operands in ops:
        dry_run.run(op, *operands)
    jobs, sizes = dry_run.jobs, [y.nbytes for y in outputs]
    lines: list[str] = []
    for choices, count in collections.Counter(job.plan.choices for job in jobs).items():
        lines += [f"{count} times:"] * (count > 1)
        lines += [line for choice in choices for line in _describe(choice)]
    variants = tuple(each.variant for job in jobs for each in job.plan.passes)
    workspace = max([0, *(_workspace(job, input.nbytes, sizes, is_resident) for job in jobs)])
    kept = sum(map(allocation_bytes, sizes)) if is_resident else 0
    return Report(variants, workspace, kept, tuple(lines))


def _describe(choice: Choice) -> Iterator[str]:
    problem, indent = choice.problem, "  " * choice.depth
    reads, writes = ("x".join(map(str, s)) for s in (problem.source_shape, problem.target_shape))
    terms = "x".join(str(problem.axes[at].terms) for at in problem.pooled) or "1"
    yield f"{indent}{problem.reducer.name} of {terms} cells, {reads} -> {writes}"
    for name, reason in choice.refusals:
        yield f"{indent}  refused {name}: {reason}"
    yield f"{indent}  took {choice.taken}: {choice.reason}"


def _workspace(job: PlannedJob, input: int, outputs: list[int], is_resident: bool) -> int:
    """The job's peak beyond the call's `input` and `outputs`, all in bytes."""
    problem, _, peak = job
    if is_resident:
        # Operands may be copied into the plan's layout, and results out of it.
        return peak + _results_bytes(problem) + sum(allocation_bytes(n) - n for n in outputs)
    x, y = (problem.arrays[name].nbytes if name in problem.arrays else 0 for name in "xy")
    return peak - min(x, input) - min(y, sum(outputs))


def _results_bytes(problem: Problem) -> int:
    return _allocated(problem.arrays[target.buffer] for target in problem.targets)


def _allocated(arrays: Iterable[Array]) -> int:
    return sum(allocation_bytes(array.nbytes) for array in arrays)
