"""Which peers a workload is timed against."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from poolgpu._cli.bench.peers import filter_peers, onnx_peers
from poolgpu._cli.bench.results import WITHOUT_TORCH
from poolgpu._cli.bench.workloads.calls import Call, Function
from poolgpu._cli.bench.workloads.workload import Problem, Step, Ways, Workload

LIBRARIES: dict[str, Callable[[Call, list[Tensor]], Ways]] = {
    "ORT CPU": onnx_peers.cpu,
    "ORT WebGPU": onnx_peers.webgpu,
    "OpenCV": filter_peers.opencv,
    "scipy": filter_peers.scipy,
    "pandas": filter_peers.pandas,
}
"""The peers that take CPU arrays and have no backward. Each gives no ways for a call it lacks."""
COMPILED = "torch.compile"


def peers(workload: Workload, problem: Problem) -> dict[str, Ways]:
    """Every peer that has a way to express the problem on its device, installed or not."""
    if workload.peers == "none":
        return {}
    call = workload.call if workload.peers == "all" else replace(workload.call, graphs=())
    in_torch, is_cpu = dict(call.other_peers), problem.inputs[0].is_cpu
    if call.theirs:
        in_torch["torch"] = {"torch.nn.functional": call.theirs} | call.rewrites
    elif call.by_hand and not is_cpu:
        in_torch["torch"] = call.by_hand
    places: dict[str, Callable[[Problem, Function], Step]] = {
        "": _too_slow if workload.peers == "too slow" else Problem.step
    }
    if is_cpu and torch.cuda.is_available():
        places |= {" CUDA": _cuda, " CUDA, no transfers": _cuda_resident}
    found: dict[str, Ways] = {
        peer + place: {name: partial(prepare, problem, way) for name, way in functions.items()}
        for peer, functions in in_torch.items()
        for place, prepare in places.items()
    }
    if is_cpu and problem.gradient is None:
        found |= {
            name: own for name, ways in LIBRARIES.items() if (own := ways(call, problem.inputs))
        }
    is_affordable = workload.peers != "too slow"
    if call.theirs and is_affordable and not is_cpu and workload.group not in WITHOUT_TORCH:
        found[COMPILED] = {"torch.nn.functional": partial(_compiled, problem, call.theirs)}
    return {name: ways for name, ways in found.items() if ways}


def _too_slow(problem: Problem, function: Function) -> Step:
    raise TimeoutError("not timed, as it would take too long")


def _compiled(problem: Problem, function: Function) -> Step:
    # The workloads' functions share their code, which after eight compiles would run eagerly.
    torch.compiler.reset()
    return problem.step(torch.compile(function, dynamic=False))


def _cuda(problem: Problem, function: Function) -> Step:
    """From a CPU tensor to a CPU tensor, as poolgpu is timed."""

    def there_and_back(*inputs: Tensor) -> Tensor | list[Tensor]:
        result = function(*(x.cuda() for x in inputs))
        return [y.cpu() for y in result] if isinstance(result, list) else result.cpu()

    return problem.step(there_and_back)


def _cuda_resident(problem: Problem, function: Function) -> Step:
    """With every tensor on the GPU already, as in a model that lives there."""
    return problem.map(Tensor.cuda).step(function)
