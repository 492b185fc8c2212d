"""Plans each problem without running it. Meta tensors stand for operands and results."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.webgpu import overlap, tensors
from poolgpu._engines.webgpu.device import allocation_bytes, get_device
from poolgpu._engines.webgpu.problems import Lowered
from poolgpu._engines.webgpu.runner import Runner
from poolgpu._engines.webgpu.transfer import META
from poolgpu._ops.op import Op, Operands
from poolgpu.shaders._planner import Plan
from poolgpu.shaders._problem import Array, Problem


class PlannedJob(NamedTuple):
    problem: Problem
    plan: Plan
    peak_bytes: int
    """The device memory that is in use while it runs."""


class DryRun(Runner):
    """Serves one call, and lists its `steps`."""

    home = META
    has_data = False

    def __init__(self) -> None:
        self.steps: list[PlannedJob] = []
        self._held = 0

    def run(self, op: Op, *operands: Any) -> Any:
        named = dict(zip(op.operands, operands, strict=True))
        if (starts := named.get("starts")) is not None and starts.is_meta:
            # Pieces are cut by the windows' starts, and even ones serve as well as any.
            even = [
                torch.linspace(0, a.size - a.kernel, a.out, device="cpu") for a in op.window.axes
            ]
            named["starts"] = torch.cat(even).int().expand(starts.shape)
        with torch.no_grad():
            return super().run(op, *named.values())

    def check(self, op: Op, operands: Operands) -> None:
        """A plan does not depend on the data."""

    def solve(self, lowered: Lowered, operands: Mapping[str, Tensor]) -> list[Tensor]:
        problem = lowered.problem
        tables = [table.buffer for table in problem.tables]
        operands = {name: x if name in tables else x.to(META) for name, x in operands.items()}
        results = super().solve(lowered, operands)
        if self.plan(problem).fits:
            arrays = [problem.arrays[target.buffer] for target in problem.targets]
            self._held += _allocated(arrays)
        return results

    def execute(
        self,
        problem: Problem,
        plan: Plan,
        operands: Mapping[str, Tensor],
        shape: tuple[int, ...],
        order: tensors.Order,
    ) -> list[Tensor]:
        arrays: list[Array] = []
        for sent in [part.problem for part in overlap.parts(problem, shape, order)] or [problem]:
            arrays += self.plan(sent).arrays.values()
            if not get_device().shares_memory:
                arrays += sent.arrays.values()  # their staging buffers
        self.steps.append(PlannedJob(problem, plan, self._held + _allocated(arrays)))
        dtypes = [tensors.DTYPES[target.format.name] for target in problem.targets]
        return [tensors.empty(shape, order, dtype, META) for dtype in dtypes]


def _allocated(arrays: list[Array]) -> int:
    return sum(allocation_bytes(array.nbytes) for array in arrays)
