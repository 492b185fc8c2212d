"""Runs one plan on the device: operands in, passes, results out."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.webgpu import tensors
from poolgpu._engines.webgpu.device import Buffer, Job, host
from poolgpu._engines.webgpu.device.host import Copier
from poolgpu._engines.webgpu.tensors import DTYPES, Order
from poolgpu.shaders._planner import Plan
from poolgpu.shaders._problem import Array, Problem
from poolgpu.shaders._render import render

CPU, META = torch.device("cpu"), torch.device("meta")


class Layout(NamedTuple):
    """How a tensor lies in an array."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dense_strides: tuple[int, ...]
    """The strides that it would have without the gaps that end the array's rows."""
    dense_bytes: int
    nbytes: int

    def over(self, memory: Tensor) -> Tensor:
        return memory.view(self.dtype).as_strided(self.shape, self.strides)

    def is_plain(self, tensor: Tensor) -> bool:
        """Whether the tensor's memory holds just the array's bytes."""
        return (
            self.nbytes == self.dense_bytes
            and tensor.stride() == self.strides
            and tensor.dtype is self.dtype
            and tensor.is_cpu
            and tensor.data_ptr() != 0
            and not tensor.is_neg()
        )


@functools.lru_cache(maxsize=1024)
def layout(shape: tuple[int, ...], order: Order, array: Array) -> Layout:
    dtype, dense = DTYPES[array.format.name], tensors.dense_strides(shape, order)
    strides = tuple(s if s < array.width else s // array.width * array.pitch for s in dense)
    dense_bytes = array.rows * array.width * dtype.itemsize
    return Layout(dtype, shape, strides, dense, dense_bytes, array.nbytes)


def upload_operands(
    job: Job, problem: Problem, plan: Plan, operands: Mapping[str, Tensor], order: Order
) -> dict[str, Buffer]:
    """One copy for each, which also takes care of any strides, broadcasting and mask dtype."""
    tables, buffers = [table.buffer for table in problem.tables], {}
    for name, tensor in operands.items():
        form = layout(tensor.shape, tensors.FLAT if name in tables else order, plan.arrays[name])
        buffers[name] = job.upload(form.nbytes, _source(tensor, form))
    return buffers


def _source(tensor: Tensor, form: Layout) -> Copier:
    return tensor if form.is_plain(tensor) else lambda memory: form.over(memory).copy_(tensor)


def record(job: Job, problem: Problem, plan: Plan, buffers: dict[str, Buffer]) -> list[Buffer]:
    """Add the plan's passes to `job`, given its operands' buffers. Returns the targets' buffers."""
    for target in problem.targets:
        buffers[target.buffer] = job.result(plan.nbytes[target.buffer])
    for name, make in plan.constants:
        buffers[name] = job.upload(plan.nbytes[name], functools.partial(_write, make()))
    for name, nbytes in plan.nbytes.items():
        if name not in buffers:
            buffers[name] = job.scratch(nbytes)
    for step in plan.passes:
        for name in step.clears:
            job.clear(buffers[name])
        bound = [buffers[name] for name in step.buffers]
        job.dispatch(render(step.shader), bound, step.uniforms, step.groups, step.work)
    return [buffers[target.buffer] for target in problem.targets]


def _write(values: np.ndarray, memory: Tensor) -> None:
    memory[: values.nbytes].copy_(torch.from_numpy(values.ravel().view(np.uint8)))


def download(job: Job, buffer: Buffer, place: Tensor, form: Layout) -> None:
    is_plain = form.is_plain(place)
    job.drain(buffer, place if is_plain else lambda memory: place.copy_(form.over(memory)))


def receive(job: Job, buffer: Buffer, form: Layout) -> Tensor:
    """A copy of the buffer, as a dense tensor."""
    result = host.empty(form.shape, form.dense_strides, form.dtype)
    download(job, buffer, result, form)
    return result
