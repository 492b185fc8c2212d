"""Sums, averages and their transposes."""

import torch
from torch import Tensor

from poolgpu._engines.tensor.costs import BOUND_OP, LANES, PASS
from poolgpu._engines.tensor.direct.batches import Call, converting
from poolgpu._engines.tensor.direct.plans import plan_for
from poolgpu._engines.tensor.direct.steps import Block, Run, Step
from poolgpu._engines.tensor.native.base import Native
from poolgpu._engines.tensor.strategy import HOST
from poolgpu._engines.tensor.tensors import cached_table
from poolgpu._ops.divisor import Divisor, common_divisor, divisors
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import result_strides


def kernel(op: Sum, call: Call) -> Native | None:
    def step_for(block: Block) -> Step | None:
        step = summing(op.window, op.divisor, op.transposed, block, call.wide)
        return step and converting(step, block, call.dtype, call.wide)

    given, made = (call.windows, call.cells) if op.transposed else (call.cells, call.windows)
    return call.batched(step_for, [given], [(made, call.dtype)])


def summing(
    window: Window, divisor: Divisor, transposed: bool, block: Block, dtype: torch.dtype
) -> Step | None:
    """A `Sum` of dense memory that holds `dtype`."""
    if block.is_adaptive and divisor not in ("padded", "real"):
        return None
    common = 1 if block.is_adaptive else common_divisor(window, divisor)
    plan = plan_for("spread" if transposed else "sum", block)
    if plan is None or common == 1:
        return plan
    shape = block.outer, *window.outs, block.inner
    strides = result_strides(shape, 0, False)

    def build() -> Run:
        pool = plan.build()

        def by() -> Tensor:
            return _divisors(window, divisor, dtype, block.inner if block.inner < 4 * LANES else 1)

        def forward(x: Tensor) -> Tensor:
            y = pool(x).as_strided_(shape, strides)
            return y.div_(common or by())

        def transpose(y: Tensor) -> Tensor:
            return pool(y.as_strided(shape, strides) / (common or by()))

        return transpose if transposed else forward

    return Step(plan.nanoseconds + PASS * block.windows + 2 * BOUND_OP, build)


@cached_table
def _divisors(window: Window, divisor: Divisor, dtype: torch.dtype, inner: int) -> Tensor:
    """Repeated along a short `inner`, since an op that broadcasts along that cannot use vectors."""
    return (
        divisors(window, divisor, dtype, HOST)[..., None].expand(*window.outs, inner).contiguous()
    )
