"""Counts the kernels of the `triton` backend and their traffic, on CPU tensors and with no GPU."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import poolgpu
from poolgpu._cli import devices
from poolgpu._cli.bench.measuring import check
from poolgpu._cli.bench.results import NOT_SERVED, Count, Counted
from poolgpu._cli.bench.workloads import inputs
from poolgpu._cli.bench.workloads.workload import Problem, Workload
from poolgpu._engines.triton.launch import recording
from poolgpu._errors import DeviceError
from poolgpu._platform.torch_private import DispatchMode

_META = torch.device("meta")
"""Like any accelerator, it gets the raised batch."""
_ALLOCATIONS = ("empty", "new_empty")
_CPU_KERNELS = torch.DispatchKeySet(torch.DispatchKey.CPU)


def count(workload: Workload) -> Counted:
    """The workload's counts, with the batch that an accelerator gets."""
    given, counts = _inputs(workload), {}
    try:
        counts["forward"], [result, *_] = _count(workload, Problem(given))
        if workload.backward:
            gradient = torch.empty_like(result, memory_format=workload.layout)
            counts["with_backward"], _ = _count(workload, Problem(given, gradient))
    except DeviceError as error:
        missing = Count(missing=NOT_SERVED + check.reason(error))
        counts["with_backward" if counts else "forward"] = missing
    return Counted(
        group=workload.group,
        name=workload.name,
        call=workload.call.text,
        shape=list(given[0].shape),
        counts=counts,
    )


def _inputs(workload: Workload) -> list[Tensor]:
    """No kernel reads the input, so it is never written. Masks, boxes and indices are real."""
    first, _, *sides = workload.shape
    # Boxes and indices do not depend on the channels, and drawing all of those takes seconds.
    drawn = replace(workload, shape=(first, 1, *sides)) if workload.group == "regions" else workload
    others = [] if workload.draw is inputs.noise else drawn.inputs()[1:]
    x = torch.empty(
        workload.shape, dtype=workload.dtype, device=_META, memory_format=workload.layout
    )
    x, *others = workload.call.repeat([x, *others], workload.copies(_META))
    return [torch.empty_like(x, device=devices.CPU), *others]


def _count(workload: Workload, problem: Problem) -> tuple[Count, list[Tensor]]:
    step = problem.step(workload.call.ours)
    with poolgpu.backend("triton"), recording() as launches, TorchKernels() as of_torch:
        results = list(step())
    traffic = of_torch.traffic + [traffic_of(launch.tensors) for launch in launches]
    least = traffic_of([*problem.inputs, problem.gradient, *results])
    return Count(kernels=len(traffic), traffic_bytes=sum(traffic), least_bytes=least), results


def traffic_of(values: Iterable[object]) -> int:
    """The bytes of the distinct tensors in `values`. Cells that `expand` repeats count once."""
    views = {(x.data_ptr(), x.shape, x.stride(), x.itemsize) for x in _tensors(values)}
    return sum(
        itemsize * math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)
        for _, shape, strides, itemsize in views
    )


def _tensors(values: Iterable[object]) -> list[Tensor]:
    """Those that hold cells, also from lists."""
    found = []
    for value in values:
        if isinstance(value, list | tuple):
            found += _tensors(value)
        elif isinstance(value, Tensor) and not value.is_meta and value.numel():
            found.append(value)
    return found


class TorchKernels(DispatchMode):
    """Notes the traffic of each of torch's ops that writes cells, as if it were one kernel."""

    def __init__(self) -> None:
        super().__init__()
        self.traffic: list[int] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        with self:  # It is off in here, and would miss the ops that make up this one.
            if op.namespace == "poolgpu":
                return op.redispatch(_CPU_KERNELS, *args, **kwargs)
            if (results := op.decompose(*args, **kwargs)) is not NotImplemented:
                return results
        results = op(*args, **kwargs)
        given, made = _tensors([args, *kwargs.values()]), _tensors([results])
        memory = {x.untyped_storage().data_ptr() for x in given}
        is_new = any(y.untyped_storage().data_ptr() not in memory for y in made)
        is_in_place = "out" in kwargs or (
            name.endswith("_") and torch.Tag.inplace_view not in op.tags
        )
        if made and (is_new or is_in_place) and not name.startswith(_ALLOCATIONS):
            is_only_a_model = name.startswith("new_") or name.endswith("_like")
            self.traffic.append(traffic_of(made if is_only_a_model else given + made))
        return results
