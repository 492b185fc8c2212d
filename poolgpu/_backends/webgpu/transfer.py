"""Runs one plan on the device: operands in, passes, results out."""

from collections.abc import Mapping

import torch
from torch import Tensor

from poolgpu._backends.webgpu import tensors
from poolgpu._backends.webgpu.tensors import DTYPES, Order
from poolgpu._device import Buffer, Job, get_device
from poolgpu._plan import MAX_WORK, Plan
from poolgpu._problem import Array, Problem
from poolgpu.shaders._render import render

CPU = torch.device("cpu")


def upload(job: Job, tensor: Tensor, order: Order, array: Array) -> Buffer:
    """One copy, which also takes care of any strides, broadcasting and mask dtype."""
    return job.upload(array.nbytes, lambda m: _laid_over(m, tensor, order, array).copy_(tensor))


def download(job: Job, buffer: Buffer, place: Tensor, order: Order, array: Array) -> None:
    job.drain(buffer, lambda memory: place.copy_(_laid_over(memory, place, order, array)))


def _laid_over(memory: Tensor, like: Tensor, order: Order, array: Array) -> Tensor:
    strides = tensors.array_strides(like.shape, order, array)
    return memory.view(DTYPES[array.format.name]).as_strided(like.shape, strides)


def upload_operands(
    job: Job, problem: Problem, plan: Plan, operands: Mapping[str, Tensor], order: Order
) -> dict[str, Buffer]:
    tables = [table.buffer for table in problem.tables]
    return {
        name: upload(job, tensor, tensors.FLAT if name in tables else order, plan.arrays[name])
        for name, tensor in operands.items()
    }


def record(job: Job, problem: Problem, plan: Plan, buffers: dict[str, Buffer]) -> list[Buffer]:
    """Add the plan's passes to `job`, given its operands' buffers. Returns the targets' buffers."""
    for target in problem.targets:
        buffers[target.buffer] = job.result(plan.arrays[target.buffer].nbytes)
    for name, array in plan.arrays.items():
        if name not in buffers:
            buffers[name] = job.scratch(array.nbytes)
    work = 0
    for step in plan.passes:
        if work + step.work > MAX_WORK:
            job.submit()
            work = 0
        work += step.work
        for name in step.clears:
            job.clear(buffers[name])
        bound = [buffers[name] for name in step.buffers]
        job.dispatch(render(step.shader), bound, step.uniforms, step.groups)
    return [buffers[target.buffer] for target in problem.targets]


def received(
    storage: torch.UntypedStorage, shape: tuple[int, ...], order: Order, array: Array
) -> Tensor:
    """The tensor in a buffer's bytes, with the gaps between its rows."""
    strides = tensors.array_strides(shape, order, array)
    return tensors.over(storage, DTYPES[array.format.name], shape, strides)


def closed_up(tensor: Tensor, order: Order) -> Tensor:
    """`tensor` without gaps between its rows, copied only if it has any."""
    if tensor.stride() == tensors.dense_strides(tensor.shape, order):
        return tensor
    with get_device().copying(tensor.nbytes):
        return tensors.empty(tensor.shape, order, tensor.dtype, tensor.device).copy_(tensor)
