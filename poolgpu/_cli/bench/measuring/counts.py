"""Counts the kernels of the `triton` backend and their traffic, on CPU tensors and with no GPU."""

import math
import weakref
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
_OTHER_VIEWS = ("_unsafe_view", "unsafe_split")
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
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
    of_torch = TorchKernels(problem.inputs[0], problem.gradient)
    with poolgpu.backend("triton"), recording() as launches, of_torch:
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
    """Notes the traffic of each of torch's ops that writes cells, as if it were one kernel.

    An op on `unwritten` tensors is not run, since a sort of those would take seconds for nothing.
    """

    def __init__(self, *unwritten: Tensor | None) -> None:
        super().__init__()
        self.traffic: list[int] = []
        self._unwritten = weakref.WeakSet(x.untyped_storage() for x in _tensors(unwritten))
        self._written: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        with self:  # It is off in here, and would miss the ops that make up this one.
            if op.namespace == "poolgpu":
                return op.redispatch(_CPU_KERNELS, *args, **kwargs)
            if (results := op.decompose(*args, **kwargs)) is not NotImplemented:
                return results
        is_view = op.is_view or torch.Tag.inplace_view in op.tags or name in _OTHER_VIEWS
        if is_view or kwargs.get("device") == _META:
            return op(*args, **kwargs)
        given, is_allocation = _tensors([args, *kwargs.values()]), name.startswith(_ALLOCATIONS)
        read = [] if name.startswith("new_") or name.endswith("_like") else given
        is_idle = any(x.untyped_storage() in self._unwritten for x in read)
        if is_idle and _NEEDS_VALUES.isdisjoint(op.tags):
            results = _unwritten_results(op, args, kwargs)
        else:
            results = op(*args, **kwargs)
        made = _tensors([results])
        if is_idle or is_allocation:
            self._unwritten.update(y.untyped_storage() for y in made)
        if made and not is_allocation and any(map(self._is_on_device, given + made)):
            self._written.update(y.untyped_storage() for y in made)
            self.traffic.append(traffic_of(read + made))
        return results

    def _is_on_device(self, x: Tensor) -> bool:
        """A lone number that came from no tensor is the host's, such as a rounded constant."""
        return x.dim() > 0 or any(
            x.untyped_storage() in s for s in (self._written, self._unwritten)
        )


def _unwritten_results(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The op runs on meta tensors. Its results are the arguments that it would write, or new."""
    originals = {}

    def to_meta(value: Any) -> Any:
        if isinstance(value, Tensor):
            meta = value.new_empty_strided(value.shape, value.stride(), device=_META)
            originals[meta] = value
            return meta
        if isinstance(value, list | tuple):
            return [to_meta(each) for each in value]
        return _META if isinstance(value, torch.device) else value

    def to_cpu(y: Tensor) -> Tensor:
        if y in originals:
            return originals[y]
        return y.new_empty_strided(y.shape, y.stride(), device=devices.CPU)

    results = op(*to_meta(args), **{key: to_meta(value) for key, value in kwargs.items()})
    return to_cpu(results) if isinstance(results, Tensor) else results and (*map(to_cpu, results),)
