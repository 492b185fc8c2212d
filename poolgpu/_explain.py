"""Shows the plan for a call without running it."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolgpu import _nested
from poolgpu._core.op import Op, packed
from poolgpu._errors import ArgumentError, ArgumentTypeError, DeviceError
from poolgpu._ops.autograd import differentiated
from poolgpu._ops.backend import current
from poolgpu._ops.call import diverted
from poolgpu._ops.routing import Route, route
from poolgpu._resident import DeviceTensor
from poolgpu._webgpu.device import allocation_bytes
from poolgpu._webgpu.dry_run import DryRun, Step
from poolgpu.onnx._arrays import as_tensor
from poolgpu.shaders._planner import Choice, Plan


@dataclasses.dataclass(frozen=True)
class Explanation:
    """What a call would do. Printing it shows why that engine, and each variant, was taken."""

    output_shape: torch.Size
    backend: str
    """`"webgpu"` or `"torch"`: the engine that the call takes under the present setting."""
    shaders: tuple[str, ...]
    """A name for each forward pass under the `webgpu` backend."""
    workspace_bytes: int
    """An upper bound on the device memory that the call takes beyond its input and output."""
    _reasons: tuple[str, ...]

    def __repr__(self) -> str:
        head = (
            f"output {tuple(self.output_shape)}, {self.workspace_bytes:,} bytes of workspace, "
            f"{len(self.shaders)} pass{'' if len(self.shaders) == 1 else 'es'}"
        )
        return "\n".join((head, *self._reasons))


def _describe(choice: Choice) -> Iterator[str]:
    problem, indent = choice.problem, "  " * choice.depth
    reads, writes = ("x".join(map(str, s)) for s in (problem.source_shape, problem.target_shape))
    terms = "x".join(str(problem.axes[at].terms) for at in problem.pooled) or "1"
    yield f"{indent}{problem.reducer.name} of {terms} cells, {reads} -> {writes}"
    for name, reason in choice.refusals:
        yield f"{indent}  refused {name}: {reason}"
    yield f"{indent}  took {choice.taken}: {choice.reason}"


def _reasons(plans: list[Plan]) -> Iterator[str]:
    counts: dict[tuple[Choice, ...], int] = {}
    for plan in plans:
        counts[plan.choices] = counts.get(plan.choices, 0) + 1
    for choices, count in counts.items():
        if count > 1:
            yield f"{count} times:"
        for choice in choices:
            yield from _describe(choice)


def _without_data(input: Any) -> Tensor:
    """A meta tensor in `input`'s layout. One that no function takes is left for it to refuse."""
    if isinstance(input, np.ndarray):
        input = as_tensor("input", input)
    if not isinstance(input, Tensor):
        raise ArgumentTypeError(f"input must be a tensor, got {type(input).__name__}")
    if input.layout != torch.strided or input.is_quantized or input.is_nested:
        return input
    return torch.empty_strided(input.shape, input.stride(), dtype=input.dtype, device="meta")


def _workspace(steps: list[Step], input: int, outputs: list[int], is_resident: bool) -> int:
    """The highest peak, less the part of it that is the input and outputs, given in bytes."""
    workspace = 0
    for problem, plan, peak in steps:
        own = {name: plan.arrays[name].nbytes if name in problem.arrays else 0 for name in "xy"}
        if is_resident:
            # Operands may be copied into their layout, and results out of theirs.
            peak += sum(allocation_bytes(plan.arrays[t.buffer].nbytes) for t in problem.targets)
            peak += sum(allocation_bytes(nbytes) - nbytes for nbytes in outputs)
        else:
            peak -= min(own["x"], input) + min(own["y"], sum(outputs))
        workspace = max(workspace, peak)
    return workspace


class _Rehearsal:
    """Stands in for the engines: notes each op's route and, if shaders can run, its plans."""

    def __init__(self, fixed: Route | None) -> None:
        self.fixed, self.dry_run = fixed, DryRun()
        self.routes: list[Route] = []
        self.failure: DeviceError | None = None

    def run(self, op: Op, *operands: Any) -> Any:
        try:
            self.routes.append(self.fixed or route(op, operands))
            if self.failure is None:
                return self.dry_run.run(op, *operands)
        except DeviceError as error:
            if self.fixed and self.fixed.backend == "webgpu":
                raise
            self.failure = error
        return packed(op.new_results(operands[0]))

    def verdict(self) -> tuple[Route, list[str]]:
        """The route of the call's first op, and what there is to say of the shaders."""
        if self.failure is None:
            return self.routes[0], [*_reasons([step.plan for step in self.dry_run.steps])]
        self.dry_run.steps.clear()
        taken = self.routes[0] if self.routes else None
        if taken is None or taken.backend == "webgpu":
            taken = Route("torch", "shaders cannot run")
        return taken, [f"no shaders: {self.failure}"]


def _fixed_route(input: Any, is_resident: bool) -> Route | None:
    """The route, if it does not depend on the op. A meta tensor stands for one on the CPU."""
    if is_resident:
        return Route("webgpu", "a DeviceTensor stays on the adapter")
    if (name := current()) != "auto":
        return Route(name, "that is the backend in force")
    if isinstance(input, Tensor) and not (input.is_cpu or input.is_meta):
        return Route("torch", f"a tensor on {input.device} stays there")
    return None


def explain(fn: Callable[..., Any], input: Any, *args: Any, **kwargs: Any) -> Explanation:
    """The engine and the shaders' plan for `fn(input, *args, **kwargs)`. A meta tensor will do.

    >>> import poolgpu, torch
    >>> x = torch.empty(16, 64, 112, 112, device="meta")
    >>> poolgpu.explain(poolgpu.functional.avgpool2d, x, 2).shaders
    ('k2s2-vec4',)
    """
    if not callable(fn):
        raise ArgumentTypeError(f"fn must be a poolgpu function or module, got {fn!r}")
    is_resident = isinstance(input, DeviceTensor)
    input, args, kwargs = _nested.mapped(
        DeviceTensor, lambda t: t._data.view, (input, args, kwargs)
    )
    meta = _without_data(input)
    rehearsal = _Rehearsal(_fixed_route(input, is_resident))
    trains = isinstance(input, Tensor) and differentiated(input)
    with diverted(rehearsal.run, trains), torch.random.fork_rng([]):
        outputs = list(_nested.each(Tensor, fn(meta, *args, **kwargs)))
    if not outputs or not (rehearsal.routes or rehearsal.failure):
        raise ArgumentError(f"fn must be a poolgpu function or module, but {fn!r} runs no shader")

    (backend, why), reasons = rehearsal.verdict()
    steps = rehearsal.dry_run.steps
    shaders = tuple(each.variant for step in steps for each in step.plan.passes)
    workspace = _workspace(steps, meta.nbytes, [out.nbytes for out in outputs], is_resident)
    lines = (f"backend {backend}: {why}", *reasons)
    return Explanation(outputs[0].shape, backend, shaders, workspace, lines)
