"""Shows the plan for a call without running it."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolgpu import _nested
from poolgpu._errors import ArgumentError, ArgumentTypeError
from poolgpu._ops.autograd import differentiated
from poolgpu._ops.call import diverted
from poolgpu._resident import DeviceTensor
from poolgpu._webgpu.device import allocation_bytes
from poolgpu._webgpu.dry_run import DryRun, Step
from poolgpu.onnx._arrays import as_tensor
from poolgpu.shaders._planner import Choice, Plan


@dataclasses.dataclass(frozen=True)
class Explanation:
    """What a call would do. Printing it shows why each variant was taken or refused."""

    output_shape: torch.Size
    shaders: tuple[str, ...]
    """A name for each forward pass."""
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


def explain(fn: Callable[..., Any], input: Any, *args: Any, **kwargs: Any) -> Explanation:
    """The plan for `fn(input, *args, **kwargs)` on the adapter. A meta tensor will do.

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
    dry_run, trains = DryRun(), isinstance(input, Tensor) and differentiated(input)
    with diverted(dry_run.run, trains), torch.random.fork_rng([]):
        outputs = list(_nested.each(Tensor, fn(meta, *args, **kwargs)))
    if not outputs or (not dry_run.steps and meta.numel() and outputs[0].numel()):
        raise ArgumentError(f"fn must be a poolgpu function or module, but {fn!r} runs no shader")

    plans = [step.plan for step in dry_run.steps]
    shaders = tuple(step.variant for plan in plans for step in plan.passes)
    workspace = _workspace(dry_run.steps, meta.nbytes, [out.nbytes for out in outputs], is_resident)
    return Explanation(outputs[0].shape, shaders, workspace, tuple(_reasons(plans)))
