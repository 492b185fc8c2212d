"""Where data is staged, sends a batch in parts: one part travels while another is pooled."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from poolgpu._engines.webgpu import tensors, transfer
from poolgpu._engines.webgpu.device import Buffer, Job, get_device
from poolgpu._engines.webgpu.tensors import DTYPES, Order
from poolgpu.shaders._planner import Plan
from poolgpu.shaders._problem import Problem

PART_BYTES = 16 << 20
"""What a part moves both ways: enough to dwarf a submission's cost."""


class Part(NamedTuple):
    """`length` planes from `start` along the tensors' dimension `dim`."""

    problem: Problem
    dim: int
    start: int
    length: int

    def of(self, tensor: Tensor) -> Tensor:
        return tensor.narrow(self.dim, self.start, self.length)


def parts(problem: Problem, shape: tuple[int, ...], order: Order) -> list[Part]:
    """The parts to send, or none where there is nothing to gain."""
    if problem.outer == 1 or problem.tables or not order.rank or get_device().shares_memory:
        return []
    dim = next(dim for dim, extent in enumerate(shape) if extent > 1)
    count = min(shape[dim], sum(a.nbytes for a in problem.arrays.values()) // PART_BYTES)
    found = []
    for at in range(count if count > 1 else 0):
        start, stop = shape[dim] * at // count, shape[dim] * (at + 1) // count
        outer = problem.outer // shape[dim] * (stop - start)
        found.append(Part(problem._replace(outer=outer, planes=outer), dim, start, stop - start))
    return found


def execute(
    planned: list[tuple[Part, Plan]],
    operands: Mapping[str, Tensor],
    shape: tuple[int, ...],
    order: Order,
) -> list[Tensor]:
    targets = planned[0][0].problem.targets
    results = [tensors.empty(shape, order, DTYPES[t.format.name], transfer.CPU) for t in targets]

    def work(job: Job) -> None:
        under_way: list[tuple[Buffer, Tensor, transfer.Layout]] = []
        for part, plan in planned:
            own = {name: part.of(tensor) for name, tensor in operands.items()}
            buffers = transfer.upload_operands(job, part.problem, plan, own, order)
            finished = transfer.record(job, part.problem, plan, buffers)
            job.submit(*finished)
            for arriving in under_way:
                transfer.download(job, *arriving)
            under_way = [
                (buffer, place, transfer.layout(place.shape, order, plan.arrays[target.buffer]))
                for buffer, place, target in zip(
                    finished, map(part.of, results), targets, strict=True
                )
            ]
        for arriving in under_way:
            transfer.download(job, *arriving)

    get_device().run(work)
    return results
