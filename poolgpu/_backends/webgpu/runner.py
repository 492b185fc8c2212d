"""Runs a problem of any size on tensors."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._backends.webgpu import overlap, oversize, transfer
from poolgpu._backends.webgpu.tensors import DTYPES, Order, empty
from poolgpu._device import Job, get_device
from poolgpu._errors import UnavailableError
from poolgpu._plan import Plan, plan
from poolgpu._problem import Problem


class Task(NamedTuple):
    """A problem, and the form of the tensors that it gives."""

    problem: Problem
    shape: tuple[int, ...]
    order: Order


class Runner:
    """Subclasses keep results on the device, or only note the plans."""

    forced: tuple[str, ...] = ()
    """For tests: the variants to use wherever they can be."""

    def plan(self, problem: Problem) -> Plan:
        limits = get_device().limits
        if problem.reducer.values.name == "float64" and not (limits.f64 and limits.int64):
            raise UnavailableError(f"the adapter {get_device().info.name} has no float64 shaders")
        return plan(problem, limits, self.forced)

    def run(self, task: Task, operands: Mapping[str, Tensor]) -> list[Tensor]:
        """The task's targets, on the device of its first operand."""
        problem, shape, order = task
        device = next(iter(operands.values())).device
        whole = self.plan(problem)
        if whole.fits and not oversize.needs_padded_copy(problem):
            results = self.execute(problem, whole, operands, shape, order)
            results = [transfer.closed_up(result, order) for result in results]
        else:
            home = device if device.type == "meta" else transfer.CPU
            results = [empty(shape, order, DTYPES[t.format.name], home) for t in problem.targets]
            oversize.run(self, problem, operands, results, order)
        return results if device.type == "cpu" else [result.to(device) for result in results]

    def execute(
        self,
        problem: Problem,
        plan: Plan,
        operands: Mapping[str, Tensor],
        shape: tuple[int, ...],
        order: Order,
    ) -> list[Tensor]:
        """Run a plan that fits. The results' rows may end in gaps."""
        if parts := overlap.parts(problem, shape, order):
            planned = [(part, self.plan(part.problem)) for part in parts]
            return overlap.execute(planned, operands, shape, order)

        def work(job: Job) -> list[torch.UntypedStorage]:
            buffers = transfer.upload_operands(job, problem, plan, operands, order)
            return job.read(*transfer.record(job, problem, plan, buffers))

        return [
            transfer.received(storage, shape, order, plan.arrays[target.buffer])
            for storage, target in zip(get_device().run(work), problem.targets, strict=True)
        ]
