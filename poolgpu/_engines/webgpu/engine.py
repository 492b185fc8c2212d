"""The shader engine, as dispatch sees it. README.md in this folder follows a call from here."""

from collections.abc import Sequence
from typing import Any

import torch

from poolgpu._engines.base import EngineWithMemory, Estimate
from poolgpu._engines.webgpu import costs, dry_run, resident
from poolgpu._engines.webgpu.device import planned_adapter
from poolgpu._engines.webgpu.profile_store import possible_speeds, speed_of
from poolgpu._engines.webgpu.runner import RUNNER, TABLE
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.op import Op, Operands, Results
from poolgpu._ops.order import Indices, OrderStatistic
from poolgpu._ops.smooth import Tangent, Variance


class ShaderEngine(EngineWithMemory):
    name = "webgpu"
    table = TABLE

    explain = staticmethod(dry_run.report)
    upload = staticmethod(resident.upload)
    resident_call = resident.ResidentRunner

    def refusal(self, op: Op, operands: Operands) -> str | None:
        if isinstance(op, BagOp):
            return "sending the cells to shaders takes as long as pooling them"
        has_indices = op.window.placement == "indexed" or isinstance(op, Indices)
        is_picked = type(op) is OrderStatistic and op.own_rank is not None
        if has_indices or (operands[0].itemsize == 8 and not is_picked):
            return "shaders have no quick way with 64-bit values or with indices"
        if isinstance(op, Tangent) and isinstance(op.of, Variance):
            return "shaders lose digits along a tangent that is itself far from 0"
        return super().refusal(op, operands)

    def estimate(
        self, ops: Sequence[Op], planes: tuple[int, ...], dtype: torch.dtype, to_beat: float
    ) -> Estimate:
        """It lists the adapters only if one of them might win, and opens none."""
        if all(to_beat <= costs.nanoseconds(ops, planes, dtype, s) for s in possible_speeds()):
            return Estimate(to_beat, "no adapter could win back its round trip and transfers")
        if (adapter := planned_adapter()) is None:
            return Estimate(to_beat, "there is no adapter")
        time = costs.nanoseconds(ops, planes, dtype, speed_of(adapter))
        return Estimate(time, f"shaders would take about {time / 1e6:.2g} ms on {adapter.name}")

    def run(self, op: Op, *operands: Any) -> Results:
        return RUNNER.run(op, *operands)
