"""Keeps on tensor ops the calls of a GPU that a fused kernel is not sure to speed up.

No GPU has timed the fused kernels. So they get a call only where they at least halve its traffic or
its loads, which they do unless tensor ops run it as one of torch's kernels with little overlap.
"""

import functools
import math
from collections.abc import Sequence

import torch

from poolgpu._engines.base import FEW_CELLS, Estimate
from poolgpu._engines.tensor import native
from poolgpu._engines.tensor.engine import TensorEngine
from poolgpu._engines.tensor.native.base import MOST_CELLS, Operand
from poolgpu._engines.tensor.strategy import ACCELERATOR
from poolgpu._ops import overflow
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.geometry.window import Window, ceil_div
from poolgpu._ops.op import Op, Operands
from poolgpu._ops.order import MAX, OrderStatistic
from poolgpu._ops.sums import Sum

_NOT_ONE_KERNEL = "tensor ops would take at least twice the traffic or the loads of a fused kernel"
_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool


class SmallCalls(TensorEngine):
    """Stands first in the list of a type of device, with all of tensor ops last."""

    def __init__(self, device_type: str) -> None:
        self.device_type = device_type

    def refusal(self, op: Op, operands: Operands) -> str | None:
        x = operands[0]
        if isinstance(op, BagOp):
            return "tensor ops would make the host wait for the lists of cells"
        is_masked = "mask" in op.operands and operands[op.operands.index("mask")] is not None
        numbers = x.numel(), op.window.padding_value, *vars(op).values()
        if op.window.is_static() and not any(isinstance(n, _SYMBOLS) for n in numbers):
            is_kept = _is_kept(op, x.shape, x.dtype, is_masked, self.device_type)
        else:  # A graph is being traced, and will be routed again when it runs.
            is_kept = _is_plain_max(op) and not is_masked and _is_small(op.window)
        return None if is_kept else _NOT_ONE_KERNEL

    def estimate(
        self, ops: Sequence[Op], planes: tuple[int, ...], dtype: torch.dtype, to_beat: float
    ) -> Estimate:
        return Estimate(0, "it is one of torch's kernels, which a fused one is not sure to beat")


@functools.lru_cache(maxsize=512)
def _is_kept(
    op: Op, shape: torch.Size, dtype: torch.dtype, is_masked: bool, device_type: str
) -> bool:
    window, planes = op.window, tuple(shape[: -len(op.window.axes)])
    if math.prod(planes) * max(math.prod(window.sizes), math.prod(window.outs)) <= FEW_CELLS:
        return True
    # An average that may overflow is computed twice. Its backward goes with it.
    is_plain_sum = type(op) is Sum and not overflow.needs_guard(op, dtype)
    if is_masked or not (is_plain_sum or _is_plain_max(op)):
        return False
    kernel = native.kernel_for(
        op, Operand(planes, dtype, True, torch.device(device_type), ACCELERATOR)
    )
    is_copied = kernel is None or (is_plain_sum and kernel.copies)
    return not is_copied and (window.trimmed().is_whole() or _is_small(window))


def _is_plain_max(op: Op) -> bool:
    """One that keeps winners would have to make them from torch's indices."""
    return type(op) is OrderStatistic and op.reducer is MAX and not op.keeps_winners


def _is_small(window: Window) -> bool:
    """Whether torch's kernel loads a cell at most 8 times along an axis, and 49 times in all."""
    if window.placement != "sliding":
        return True
    if not all(type(n) is int for axis in window.axes for n in (axis.kernel, axis.stride)):
        return False
    loads = [ceil_div(axis.kernel, axis.stride) for axis in window.axes]
    return window.cells <= MOST_CELLS and max(loads) <= 8 and math.prod(loads) <= 49
