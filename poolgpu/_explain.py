"""Shows the plan for a call without running it."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from poolgpu._backends.webgpu import Runner, ShaderBackend, tensors
from poolgpu._backends.webgpu.runner import Task
from poolgpu._device import allocation_bytes, get_device
from poolgpu._dispatch import diverted
from poolgpu._errors import ArgumentError, ArgumentTypeError
from poolgpu._plan import Choice, Plan
from poolgpu._problem import Problem
from poolgpu._resident import DeviceTensor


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


class _Recorder(Runner):
    """Notes each plan, with the device memory that is in use while it runs."""

    def __init__(self) -> None:
        self.steps: list[tuple[Problem, Plan, int]] = []
        self._held = 0

    def run(self, task: Task, operands: Mapping[str, Tensor]) -> list[Tensor]:
        # A table is small, and where pieces are cut may depend on it.
        tables = [table.buffer for table in task.problem.tables]
        results = super().run(
            task, {n: t if n in tables else t.to("meta") for n, t in operands.items()}
        )
        if self.plan(task.problem).fits:
            arrays = task.problem.arrays
            self._held += sum(
                allocation_bytes(arrays[t.buffer].nbytes) for t in task.problem.targets
            )
        return results

    def execute(
        self,
        problem: Problem,
        plan: Plan,
        operands: Mapping[str, Tensor],
        shape: tuple[int, ...],
        order: tensors.Order,
    ) -> list[Tensor]:
        arrays = list(plan.arrays.values())
        if not get_device().shares_memory:
            arrays += problem.arrays.values()  # their staging buffers
        self.steps.append(
            (problem, plan, self._held + sum(allocation_bytes(a.nbytes) for a in arrays))
        )
        dtypes = [tensors.DTYPES[target.format.name] for target in problem.targets]
        return [tensors.empty(shape, order, dtype, torch.device("meta")) for dtype in dtypes]


class _RecordingBackend(ShaderBackend):
    def check_indices(self, indices: Tensor, size: int) -> None:
        """A plan does not depend on the data."""


def _describe(choice: Choice) -> Iterator[str]:
    problem, indent = choice.problem, "  " * choice.depth
    reads, writes = ("x".join(map(str, s)) for s in (problem.source_shape, problem.target_shape))
    terms = "x".join(str(problem.lines[at].terms) for at in problem.active) or "1"
    yield f"{indent}{problem.reducer.pick or problem.reducer.kind} of {terms} cells, {reads} -> {writes}"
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


def explain(fn: Callable[..., Any], input: Any, *args: Any, **kwargs: Any) -> Explanation:
    """The plan for `fn(input, *args, **kwargs)` on the adapter. A meta tensor will do.

    >>> import poolgpu, torch
    >>> x = torch.empty(16, 64, 112, 112, device="meta")
    >>> poolgpu.explain(poolgpu.functional.avgpool2d, x, 2).shaders
    ('k2s2-vec4',)
    """
    if not callable(fn):
        raise ArgumentTypeError(f"fn must be a poolgpu function or module, got {fn!r}")
    input, args, kwargs = tree_map_only(DeviceTensor, lambda t: t._data.view, (input, args, kwargs))
    if isinstance(input, np.ndarray):
        input = torch.tensor(input)
    if not isinstance(input, Tensor):
        raise ArgumentTypeError(f"input must be a tensor, got {type(input).__name__}")
    meta = input
    if input.layout == torch.strided and not input.is_quantized:
        meta = torch.empty_strided(input.shape, input.stride(), dtype=input.dtype, device="meta")

    recorder = _Recorder()
    with diverted(_RecordingBackend(recorder)), torch.random.fork_rng([]), torch.no_grad():
        outputs = tree_leaves(fn(meta, *args, **kwargs))
    if not recorder.steps and meta.numel() and outputs[0].numel():
        raise ArgumentError(f"fn must be a poolgpu function or module, but {fn!r} runs no shader")

    output_bytes, workspace = sum(output.nbytes for output in outputs), 0
    for problem, plan, peak in recorder.steps:
        own = {name: plan.arrays[name].nbytes if name in problem.arrays else 0 for name in "xy"}
        workspace = max(workspace, peak - min(own["x"], meta.nbytes) - min(own["y"], output_bytes))
    plans = [plan for _, plan, _ in recorder.steps]
    shaders = tuple(step.variant for plan in plans for step in plan.passes)
    return Explanation(outputs[0].shape, shaders, workspace, tuple(_reasons(plans)))
