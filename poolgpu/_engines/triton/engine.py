"""The Triton engine, as dispatch sees it."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from poolgpu._engines.base import Engine
from poolgpu._engines.triton import sums, winners
from poolgpu._engines.triton.traversals import plan
from poolgpu._errors import DeviceError
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.op import Op, Operands, Results, entry_for
from poolgpu._ops.order import MODE, Indices, OrderStatistic, WinnerGather, WinnerScatterAdd
from poolgpu._ops.sums import Sum

TABLE: Mapping[type[Op], Callable[..., list[Tensor]]] = {
    Sum: sums.window_sum,
    MinCountMask: sums.min_count_mask,
    FillEmpty: sums.fill_empty,
    OrderStatistic: winners.extreme,
    WinnerGather: winners.gather,
    WinnerScatterAdd: winners.scatter_add,
    Indices: winners.indices,
}


def lack(op: Op, x: Tensor) -> str | None:
    """What the kernels lack for `op` on `x`, or None if they can run it."""
    if op.window.placement == "listed":
        return "fractional pooling"
    if op.reducer is MODE or op.reducer.sorts:
        return "the mode"
    if entry_for(op, TABLE) is None:
        return "unpooling" if op.window.placement == "indexed" else type(op).__name__
    if not (x.is_floating_point() or isinstance(op, MinCountMask | FillEmpty | Indices)):
        return str(x.dtype)
    return None


class TritonEngine(Engine):
    name = "triton"
    table = TABLE

    def refusal(self, op: Op, operands: Operands) -> str | None:
        if lacked := lack(op, operands[0]):
            return f"Triton has no kernel for {lacked}"
        return None

    def run(self, op: Op, *operands: Any) -> Results:
        if reason := self.refusal(op, operands) or plan.refusal(op.window):
            raise DeviceError(reason)
        return super().run(op, *operands)
