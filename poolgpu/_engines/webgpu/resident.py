"""Runs problems on tensors that stay on the device. A meta tensor stands for each of them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.base import NeedsHostError
from poolgpu._engines.webgpu import chunking, tensors, transfer
from poolgpu._engines.webgpu.device import Buffer, Job, get_device, openmp
from poolgpu._engines.webgpu.problems import Lowered
from poolgpu._engines.webgpu.runner import Runner
from poolgpu._engines.webgpu.tensors import DTYPES, Order, format_of
from poolgpu._engines.webgpu.transfer import META
from poolgpu._ops import overflow
from poolgpu._ops.bags.ops import BagOp, BagSum
from poolgpu._ops.empties import FillEmpty
from poolgpu._ops.geometry.window import Window, whole_axis
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op, Operands
from poolgpu._ops.order import MAX, MIN, OrderStatistic
from poolgpu._ops.reducer import SUMMABLE, Reducer
from poolgpu._ops.smooth import Smooth, Variance
from poolgpu._ops.sums import Reduce, Sum
from poolgpu._ops.tensors import bounds
from poolgpu._platform.torch_private import plain_tensors
from poolgpu.shaders._problem import Arithmetic, Array, Operand, Problem, plain_axis

_COPY = Reducer("copy", is_associative=False)


class Resident(NamedTuple):
    """A view of dense memory. That stays on the host if it is empty or no binding holds it."""

    view: Tensor
    memory: Buffer | torch.UntypedStorage
    magnitude: float
    """No finite value in it is larger. That spares most averages the check for an overflow."""

    def download(self) -> Tensor:
        view, memory, _ = self
        with plain_tensors():
            if isinstance(memory, Buffer):
                (storage,) = get_device().run(lambda job: job.read(memory))
            else:
                storage = memory.clone()
            return tensors.over(storage, view.dtype, view.shape, view.stride())


def upload(x: Tensor) -> Resident:
    """A copy of `x` in its memory format."""
    view, device = torch.empty_like(x, device=META), get_device()
    array = Array(format_of(x.dtype), 1, x.numel())
    with openmp.checking(x.nbytes):
        magnitude = overflow.magnitude(x) if x.dtype in SUMMABLE else 256.0**x.itemsize
    if not 0 < array.nbytes <= device.limits.binding_bytes:
        return Resident(
            view, torch.empty_like(view, device="cpu").copy_(x).untyped_storage(), magnitude
        )

    def fill(memory: Tensor) -> None:
        memory.view(x.dtype).as_strided(view.shape, view.stride()).copy_(x)

    return Resident(
        view, device.run(lambda job: job.keep(job.upload(array.nbytes, fill))), magnitude
    )


def _lies_in(view: Tensor, order: Order, array: Array) -> bool:
    strides = transfer.layout(view.shape, order, array).strides
    pairs = zip(view.shape, view.stride(), strides, strict=True)
    is_laid_out = all(own == wanted for size, own, wanted in pairs if size > 1)
    return is_laid_out and not view.storage_offset() and format_of(view.dtype) == array.format


def _copying(view: Tensor, cells: int, target: Array) -> Problem:
    """The problem that copies `view`, of a buffer of `cells`, into `target` in row-major order."""
    dims: list[tuple[int, int]] = []
    for size, stride in zip(view.shape, view.stride(), strict=True):
        if dims and dims[-1][1] == size * stride:
            dims[-1] = (dims[-1][0] * size, stride)
        elif size > 1:
            dims.append((size, stride))
    numbers = [("offset", int(view.storage_offset()))]
    for at, (size, stride) in enumerate(dims):
        numbers += [(f"size{at}", size), (f"stride{at}", stride)]
    return Problem(
        Arithmetic(_COPY, format_of(torch.int32)),
        target.rows,
        (plain_axis(target.width),),
        sources=(),
        targets=(Operand("y", target.format, "y"),),
        tables=(Operand("x", format_of(view.dtype), "x"),),
        table_width=cells,
        numbers=tuple(numbers),
    )


def _bound(op: Op, magnitude: float) -> float:
    """A bound on the finite results of `op`, given one on its cells."""
    cells = op.window.cells
    if isinstance(op, BagOp):
        return op.bound(magnitude)
    if isinstance(op, FillEmpty):
        return max(magnitude, abs(op.value) if math.isfinite(op.value) else 0)
    if isinstance(op, Variance):  # `n - correction` is at least this far from 0.
        return 1 + cells * magnitude * magnitude / (-op.correction % 1 or 1)
    if isinstance(op, Smooth):
        return magnitude + math.log(cells)
    if isinstance(op, Norm):
        return magnitude * (
            cells if op.p >= 1 and op.floor is None else torch.finfo(torch.float64).max
        )
    is_sum = isinstance(op, Reduce) and op.divisor not in ("padded", "real")
    return magnitude * cells if is_sum and not op.window.is_binomial else magnitude


class ResidentRunner(Runner):
    """Serves one call, and knows the memory behind each meta tensor in it."""

    def __init__(self) -> None:
        self._known: dict[torch.UntypedStorage, Resident] = {}
        self._magnitude = 0.0

    def add(self, resident: Resident) -> Tensor:
        self._known[resident.view.untyped_storage()] = resident
        self._magnitude = max(self._magnitude, resident.magnitude)
        return resident.view

    def find(self, view: Tensor) -> Resident:
        known = self._known.get(view.untyped_storage())
        if known is None:
            raise NeedsHostError
        return known._replace(view=view)

    def run(self, op: Op, *operands: Any) -> Any:
        x = operands[0]
        is_mean = isinstance(op, BagSum) and op.is_mean and x.dtype != torch.float16
        may_overflow = is_mean or overflow.may_overflow(op, x.dtype)
        if may_overflow and not overflow.is_safe(op, self._magnitude, x.dtype):
            raise NeedsHostError
        self._magnitude = _bound(op, max(self._magnitude, abs(op.window.padding_value)))
        return super().run(op, *operands)

    def average(self, op: Sum, x: Tensor, mask: Tensor | None) -> Tensor:
        """`run` has seen that it cannot overflow."""
        return self._run(op, x, mask)

    def check(self, op: Op, operands: Operands) -> None:
        op.check(operands, self._bounds)

    def _bounds(self, x: Tensor) -> tuple[int, int]:
        """They are found on the device, and only they come back."""
        if not x.is_meta:
            return bounds(x)
        window = Window(tuple(whole_axis(size) for size in x.shape))
        ends = [self.run(OrderStatistic(window, reducer), x, None, None) for reducer in (MIN, MAX)]
        low, high = (int(self.find(end).download()) for end in ends)
        return low, high

    def attempt(self, lowered: Lowered, operands: Mapping[str, Tensor]) -> list[Tensor]:
        problem, shape, order = lowered
        plan = self.plan(problem)
        if not plan.fits or chunking.needs_padded_copy(problem):
            raise NeedsHostError
        on_host = {name: tensor for name, tensor in operands.items() if not tensor.is_meta}

        def work(job: Job) -> list[Buffer]:
            buffers = transfer.upload_operands(job, problem, plan, on_host, order)
            for name in operands.keys() - on_host.keys():
                buffers[name] = self._laid_out(job, operands[name], order, plan.arrays[name])
            results = transfer.record(job, problem, plan, buffers)
            arrays = [plan.arrays[target.buffer] for target in problem.targets]
            return [
                job.keep(self._closed_up(job, buffer, array))
                for buffer, array in zip(results, arrays, strict=True)
            ]

        return [
            self.add(
                Resident(
                    tensors.empty(shape, order, DTYPES[target.format.name], META),
                    kept,
                    self._magnitude,
                )
            )
            for kept, target in zip(get_device().run(work), problem.targets, strict=True)
        ]

    def _laid_out(self, job: Job, view: Tensor, order: Order, array: Array) -> Buffer:
        memory = self.find(view).memory
        if not isinstance(memory, Buffer):
            raise NeedsHostError
        if _lies_in(view, order, array):
            return memory
        return self._copy(job, order.physical(view), memory, array)

    def _closed_up(self, job: Job, buffer: Buffer, array: Array) -> Buffer:
        """Resident tensors have no gaps between rows, so that they can be viewed in any shape."""
        if array.rows == 1 or array.pitch == array.width:
            return buffer
        dtype = DTYPES[array.format.name]
        rows = torch.empty(array.rows, array.pitch, dtype=dtype, device=META)[:, : array.width]
        return self._copy(job, rows, buffer, Array(array.format, 1, rows.numel()))

    def _copy(self, job: Job, view: Tensor, source: Buffer, target: Array) -> Buffer:
        problem = _copying(view, source.nbytes // view.dtype.itemsize, target)
        plan = self.plan(problem)
        if not plan.fits:
            raise NeedsHostError
        return transfer.record(job, problem, plan, {"x": source})[0]
