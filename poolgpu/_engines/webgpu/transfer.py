"""Runs one plan on the device: copies the operands in, records the passes, copies the results out.

Where copies go through staging buffers, a large batch goes in *parts*, so that one part travels
while another is pooled.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.webgpu.device import Buffer, Job, get_device, host
from poolgpu._engines.webgpu.planning import plan_for
from poolgpu._engines.webgpu.tensors import FLAT, Lowered, Tensors, layout, new_results
from poolgpu.shaders._planner import Plan
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._render import render

PART_BYTES = 16 << 20
"""What a part moves in and out: enough to dwarf the cost of a submission."""


class Part(NamedTuple):
    problem: Problem
    plan: Plan
    planes: tuple[slice, ...] = ()
    """The index that picks this part from the batch. It is empty for the whole batch."""

    def of(self, tensor: Tensor) -> Tensor:
        return tensor[self.planes] if self.planes else tensor


def parts(lowered: Lowered, plan: Plan) -> list[Part]:
    problem, shape, order = lowered
    is_batch = problem.outer > 1 and order.rank and not problem.tables
    count = 0
    if is_batch and not get_device().shares_memory:
        count = sum(array.nbytes for array in problem.arrays.values()) // PART_BYTES
    if count < 2:
        return [Part(problem, plan)]
    dim, extent = next((dim, extent) for dim, extent in enumerate(shape) if extent > 1)
    count, found = min(count, extent), []
    for at in range(count):
        start, stop = extent * at // count, extent * (at + 1) // count
        outer = problem.outer // extent * (stop - start)
        part = problem._replace(outer=outer, planes=outer)
        found.append(Part(part, plan_for(part), (*[slice(None)] * dim, slice(start, stop))))
    return found


def round_trip(lowered: Lowered, plan: Plan, operands: Tensors) -> list[Tensor]:
    """The problem's targets, as new tensors on the CPU."""
    problem, _, order = lowered

    def work(job: Job) -> list[Tensor]:
        results: list[Tensor] = []
        arriving: list[tuple[Buffer, host.Copier]] = []
        for part in parts(lowered, plan):
            own = {name: part.of(tensor) for name, tensor in operands.items()}
            uploaded = upload_operands(job, lowered, part.plan, own)
            buffers = record(job, part.problem, part.plan, uploaded)
            job.submit(*buffers, is_last=True)
            results = results or new_results(lowered)  # While the shaders run.
            while arriving:  # the part before this one
                job.drain(*arriving.pop())
            for buffer, result, target in zip(buffers, results, problem.targets, strict=True):
                place = part.of(result)
                form = layout(place.shape, order, part.plan.arrays[target.buffer])
                arriving.append((buffer, form.copier(place, is_upload=False)))
        while arriving:
            job.drain(*arriving.pop())
        return results

    return get_device().run(work)


def upload_operands(job: Job, lowered: Lowered, plan: Plan, operands: Tensors) -> dict[str, Buffer]:
    """One copy of each, which also resolves any strides, broadcasting and mask dtype."""
    tables, buffers = [table.buffer for table in lowered.problem.tables], {}
    for name, tensor in operands.items():
        form = layout(tensor.shape, FLAT if name in tables else lowered.order, plan.arrays[name])
        buffers[name] = job.upload(plan.arrays[name].nbytes, form.copier(tensor, is_upload=True))
    return buffers


def record(job: Job, problem: Problem, plan: Plan, buffers: dict[str, Buffer]) -> list[Buffer]:
    """Adds the plan's passes to `job`, given its operands' buffers. Returns its targets' ones."""
    for target in problem.targets:
        buffers[target.buffer] = job.result(plan.arrays[target.buffer].nbytes)
    for name, make in plan.constants.items():
        buffers[name] = job.upload(plan.arrays[name].nbytes, functools.partial(_write, make()))
    for name, array in plan.arrays.items():
        if name not in buffers:
            buffers[name] = job.scratch(array.nbytes)
    for each in plan.passes:
        for name in each.clears:
            job.clear(buffers[name])
        bound = [buffers[name] for name in each.buffers]
        job.dispatch(render(each.shader), bound, each.uniforms, each.groups, each.work)
    return [buffers[target.buffer] for target in problem.targets]


def _write(values: np.ndarray, memory: Tensor) -> None:
    memory[: values.nbytes].copy_(torch.from_numpy(values.ravel().view(np.uint8)))
