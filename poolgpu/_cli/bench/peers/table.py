"""What poolgpu is timed against."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from poolgpu._cli.bench.peers import filter_peers, onnx_peers
from poolgpu._cli.bench.workloads.calls import Function, not_in_torch
from poolgpu._cli.bench.workloads.problem import Problem, Step, Ways
from poolgpu._cli.bench.workloads.table import Workload


def peers(workload: Workload, problem: Problem) -> dict[str, Ways]:
    """Every peer that has a way to express the problem on its device, installed or not."""
    if workload.peers == "none":
        return {}
    call, x = workload.call, problem.inputs[0]
    in_torch = dict(call.rivals)
    if call.theirs is not not_in_torch:
        in_torch["torch"] = {"torch.nn.functional": call.theirs} | call.rewrites
    places: dict[str, Callable[[Problem, Function], Step]] = {
        "": _too_slow if workload.peers == "too slow" else Problem.step
    }
    if x.is_cpu and torch.cuda.is_available():
        places |= {" CUDA": _cuda, " CUDA, no transfers": _cuda_resident}
    found: dict[str, Ways] = {
        peer + place: {name: partial(prepare, problem, way) for name, way in functions.items()}
        for peer, functions in in_torch.items()
        for place, prepare in places.items()
    }
    if problem.gradient is not None or not x.is_cpu:
        return found
    if workload.peers == "all" and call.graphs:
        found["ORT CPU"] = onnx_peers.cpu(call.graphs, x)
        found["ORT WebGPU"] = onnx_peers.webgpu(call.graphs, x)
    if call.filter and x.is_contiguous() and x.dtype in (torch.float32, torch.float64, torch.bool):
        found |= filter_peers.peers(call.filter, *problem.inputs)
    return found


def _too_slow(problem: Problem, function: Function) -> Step:
    raise TimeoutError("not timed, as it would take too long")


def _cuda(problem: Problem, function: Function) -> Step:
    """From a CPU tensor to a CPU tensor, as poolgpu is timed."""

    def there_and_back(*inputs: Tensor) -> Tensor | list[Tensor]:
        result = function(*(x.cuda() for x in inputs))
        return [y.cpu() for y in result] if isinstance(result, list) else result.cpu()

    return problem.step(there_and_back)


def _cuda_resident(problem: Problem, function: Function) -> Step:
    """With every tensor on the GPU already, as in a model that lives there."""
    return problem.map(Tensor.cuda).step(function)
