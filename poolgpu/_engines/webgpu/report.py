"""The shaders' part of `explain`: each plan in words, and the memory that the plans take."""

import collections
from collections.abc import Iterator, Sequence

from torch import Tensor

from poolgpu._engines.base import Report
from poolgpu._engines.webgpu.device import allocation_bytes
from poolgpu._engines.webgpu.dry_run import DryRun, PlannedJob
from poolgpu._ops.op import OpCall
from poolgpu.shaders._planner import Choice


def report(
    ops: Sequence[OpCall], input: Tensor, outputs: Sequence[Tensor], is_resident: bool
) -> Report:
    dry_run = DryRun()
    for op, operands in ops:
        dry_run.run(op, *operands)
    steps, sizes = dry_run.steps, [y.nbytes for y in outputs]
    lines: list[str] = []
    for choices, count in collections.Counter(step.plan.choices for step in steps).items():
        lines += [f"{count} times:"] * (count > 1)
        lines += [line for choice in choices for line in _describe(choice)]
    variants = tuple(each.variant for step in steps for each in step.plan.passes)
    kept = sum(map(allocation_bytes, sizes)) if is_resident else 0
    return Report(variants, _workspace(steps, input.nbytes, sizes, is_resident), kept, tuple(lines))


def _describe(choice: Choice) -> Iterator[str]:
    problem, indent = choice.problem, "  " * choice.depth
    reads, writes = ("x".join(map(str, s)) for s in (problem.source_shape, problem.target_shape))
    terms = "x".join(str(problem.axes[at].terms) for at in problem.pooled) or "1"
    yield f"{indent}{problem.reducer.name} of {terms} cells, {reads} -> {writes}"
    for name, reason in choice.refusals:
        yield f"{indent}  refused {name}: {reason}"
    yield f"{indent}  took {choice.taken}: {choice.reason}"


def _workspace(steps: list[PlannedJob], input: int, outputs: list[int], is_resident: bool) -> int:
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
