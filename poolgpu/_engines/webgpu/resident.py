"""Runs ops on *resident* tensors, which stay on the device between calls: each `DeviceTensor`.

A meta tensor stands for each of them, so that lowerings can view and reshape it as any other.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.base import NeedsHostError
from poolgpu._engines.webgpu import chunking, problems, tensors, transfer
from poolgpu._engines.webgpu.device import Buffer, Job, get_device, openmp
from poolgpu._engines.webgpu.planning import plan_for
from poolgpu._engines.webgpu.runner import Runner
from poolgpu._engines.webgpu.tensors import DTYPES, Layout, Lowered, Order, Tensors, format_of
from poolgpu._ops import overflow
from poolgpu._ops.bags.composite import Composite
from poolgpu._ops.geometry.window import Window, whole_axis
from poolgpu._ops.op import Op, Results
from poolgpu._ops.order import MAX, MIN, OrderStatistic
from poolgpu._ops.reducer import SUMMABLE
from poolgpu._ops.tensors import bounds
from poolgpu._platform.torch_private import plain_tensors
from poolgpu.shaders._problem import Array


class Resident(NamedTuple):
    view: Tensor
    """A meta tensor with the shape, dtype and strides of the cells in `memory`."""
    memory: Buffer | torch.UntypedStorage
    """It has no gaps. It is the host's if the tensor is empty or too large for a binding."""
    magnitude: float
    """A bound on its finite values, which shows without a download that an average is safe."""

    def download(self) -> Tensor:
        view, memory, _ = self
        with plain_tensors():
            if isinstance(memory, Buffer):
                (storage,) = get_device().run(lambda job: job.read(memory))
            else:
                storage = memory.clone()
            # Not a view, which would refuse `relu_()` under autograd.
            return view.new_empty(0, device="cpu").set_(storage, 0, view.shape, view.stride())


def upload(x: Tensor) -> Resident:
    """A copy of `x` in its memory format."""
    view, device = torch.empty_like(x, device="meta"), get_device()
    nbytes = _flat_array(view).nbytes
    with openmp.checking(x.nbytes):
        magnitude = overflow.magnitude(x) if x.dtype in SUMMABLE else 256.0**x.itemsize
    if not 0 < nbytes <= device.limits.binding_bytes:
        copy = torch.empty_like(view, device="cpu").copy_(x)
        return Resident(view, copy.untyped_storage(), magnitude)
    fill = Layout(x.dtype, view.stride(), has_gaps=nbytes > x.nbytes).copier(x, is_upload=True)
    return Resident(view, device.run(lambda job: job.keep(job.upload(nbytes, fill))), magnitude)


class ResidentRunner(Runner):
    """Serves one call, and knows the memory behind each meta tensor in it.

    It raises `NeedsHostError` for whatever needs the values on the host.
    """

    def __init__(self) -> None:
        self._known: dict[torch.UntypedStorage, Resident] = {}
        self._magnitude = 0.0  # bounds all the tensors of the call so far

    def add(self, resident: Resident) -> Tensor:
        self._known[resident.view.untyped_storage()] = resident
        self._magnitude = max(self._magnitude, resident.magnitude)
        return resident.view

    def find(self, view: Tensor) -> Resident:
        known = self._known.get(view.untyped_storage())
        if known is None:  # A torch op made it, and on meta tensors that computes nothing.
            raise NeedsHostError
        return known._replace(view=view)

    def run(self, op: Op, *operands: Any) -> Results:
        if isinstance(op, Composite):  # torch does some of its steps.
            raise NeedsHostError
        if (bound := overflow.bound_after(op, self._magnitude, operands[0].dtype)) is None:
            raise NeedsHostError
        self._magnitude = bound
        op.check(operands, self._bounds)
        return self.compute(op, *operands)

    def _bounds(self, x: Tensor) -> tuple[int, int]:
        """The least and the greatest value. Shaders find them, so only two numbers come back."""
        if not x.is_meta:
            return bounds(x)
        window = Window(tuple(whole_axis(size) for size in x.shape))
        ends = [self.compute(OrderStatistic(window, each), x, None, None) for each in (MIN, MAX)]
        low, high = (int(self.find(end).download()) for end in ends)
        return low, high

    def attempt(self, lowered: Lowered, operands: Tensors) -> list[Tensor]:
        problem, _, order = lowered
        plan = plan_for(problem)
        if not plan.fits or chunking.needs_padded_copy(problem):
            raise NeedsHostError
        on_host = {name: tensor for name, tensor in operands.items() if not tensor.is_meta}

        def work(job: Job) -> list[Buffer]:
            buffers = transfer.upload_operands(job, lowered, plan, on_host)
            for name in operands.keys() - on_host.keys():
                buffers[name] = self._as_array(job, operands[name], order, plan.arrays[name])
            made = transfer.record(job, problem, plan, buffers)
            arrays = (plan.arrays[target.buffer] for target in problem.targets)
            return [job.keep(_without_gaps(job, *pair)) for pair in zip(made, arrays, strict=True)]

        results = zip(tensors.new_results(lowered, "meta"), get_device().run(work), strict=True)
        return [self.add(Resident(view, buffer, self._magnitude)) for view, buffer in results]

    def contiguous(self, view: Tensor) -> Tensor:
        source, array = self._buffer(view), _flat_array(view)
        buffer = get_device().run(lambda job: job.keep(_copy(job, view, source, array)))
        return self.add(Resident(view.new_empty(view.shape), buffer, self._magnitude))

    def _buffer(self, view: Tensor) -> Buffer:
        memory = self.find(view).memory
        if not isinstance(memory, Buffer):
            raise NeedsHostError
        return memory

    def _as_array(self, job: Job, view: Tensor, order: Order, array: Array) -> Buffer:
        """A buffer in which `view` lies as a plan wants it: its own, or else a copy."""
        buffer, wanted = self._buffer(view), tensors.layout(view.shape, order, array)
        strides = zip(view.shape, view.stride(), wanted.strides, strict=True)
        has_strides = all(own == stride for size, own, stride in strides if size > 1)
        if has_strides and not view.storage_offset() and view.dtype is wanted.dtype:
            return buffer
        return _copy(job, order.physical(view), buffer, array)


def _flat_array(view: Tensor) -> Array:
    return Array(format_of(view.dtype), 1, view.numel())


def _without_gaps(job: Job, buffer: Buffer, array: Array) -> Buffer:
    """Removes the gaps that end the array's rows, so that it can be viewed in any shape."""
    if array.rows == 1 or array.pitch == array.width:
        return buffer
    rows = torch.empty(array.rows, array.pitch, dtype=DTYPES[array.format.name], device="meta")
    cells = rows[:, : array.width]
    return _copy(job, cells, buffer, _flat_array(cells))


def _copy(job: Job, view: Tensor, source: Buffer, target: Array) -> Buffer:
    """Copies `view`, whose cells lie in `source`, to a new buffer in row-major order."""
    problem = problems.copying(view, source.nbytes // view.itemsize, target)
    plan = plan_for(problem)
    if not plan.fits:
        raise NeedsHostError
    return transfer.record(job, problem, plan, {"x": source})[0]
