"""What poolgpu is timed against."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._cli.bench import onnx_peers
from poolgpu._cli.bench.check import Problem, Step
from poolgpu._cli.bench.workloads import Workload


class Peer(NamedTuple):
    """`prepare` does all that need not be timed. Whatever it or its step raises is reported."""

    name: str
    prepare: Callable[[], Step]
    spins: bool = False


def peers(workload: Workload, problem: Problem) -> Iterator[Peer]:
    """Every peer that has a way to express the problem, installed or not."""
    if workload.peers == "none":
        return
    yield Peer("torch", partial(_torch, workload, problem), spins=True)
    if torch.cuda.is_available():
        yield Peer("torch CUDA", partial(_cuda, workload, problem))
        yield Peer("torch CUDA, no transfers", partial(_cuda_resident, workload, problem))
    node = workload.call.node
    if workload.peers == "all" and node and problem.gradient is None:
        x = problem.inputs[0]
        yield Peer("ORT WebGPU", partial(onnx_peers.webgpu, node, x))
        # By default the provider transposes to NHWC and back, which a whole network would do once.
        yield Peer("ORT WebGPU NCHW", partial(onnx_peers.webgpu, node, x, preferredLayout="NCHW"))
        yield Peer("ORT CPU", partial(onnx_peers.cpu, node, x))


def _torch(workload: Workload, problem: Problem) -> Step:
    if workload.peers == "too slow":
        raise TimeoutError("not timed, as it would take too long")
    return problem.step(workload.call.theirs)


def _cuda(workload: Workload, problem: Problem) -> Step:
    """From a CPU tensor to a CPU tensor, as poolgpu is timed."""

    def there_and_back(*inputs: Tensor) -> Tensor | list[Tensor]:
        result = workload.call.theirs(*(x.cuda() for x in inputs))
        return [y.cpu() for y in result] if isinstance(result, list) else result.cpu()

    return problem.step(there_and_back)


def _cuda_resident(workload: Workload, problem: Problem) -> Step:
    """With every tensor on the GPU already, as in a model that lives there."""
    step = problem.map(Tensor.cuda).step(workload.call.theirs)

    def finished() -> list[Tensor]:
        results = list(step())
        torch.cuda.synchronize()
        return results

    return finished
