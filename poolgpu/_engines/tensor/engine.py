"""The tensor-op engine, which computes on the tensors' own device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.base import Engine, Estimate, Shortcut
from poolgpu._engines.tensor import (
    bags,
    costs,
    direct,
    empties,
    extremes,
    fused,
    kernels,
    norms,
    smooth,
    sorting,
    sums,
    unpooling,
    winners,
)
from poolgpu._engines.tensor.bags import statistics
from poolgpu._engines.tensor.direct import tokens
from poolgpu._engines.tensor.native.base import Operand
from poolgpu._engines.tensor.native.extremes import has_backward_kernel
from poolgpu._engines.tensor.native.indexed import AtIndices, IndexedExtreme
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.unpooling import LastWriters, Scatter
from poolgpu._engines.tensor.winners import scatter_add
from poolgpu._errors import DeviceError
from poolgpu._ops import overflow
from poolgpu._ops.bags.composite import Composite
from poolgpu._ops.bags.ops import BagExtreme, BagGather, BagOp, BagScatterAdd, BagSum
from poolgpu._ops.bags.order import SegmentOrder
from poolgpu._ops.bags.smooth import SegmentGradient, SegmentSmooth
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.fractional import Fractional
from poolgpu._ops.fused_norms import KeptNorm, WeightedLogs
from poolgpu._ops.norms import Norm, Weighted
from poolgpu._ops.op import Op, Operands, Results
from poolgpu._ops.order import Indices, Numbering, OrderStatistic, WinnerGather, WinnerScatterAdd
from poolgpu._ops.smooth import Gradient, Smooth, Tangent
from poolgpu._ops.sums import Reduce, Sum
from poolgpu._ops.tensors import working_dtype
from poolgpu._ops.unpooling import Gather, Invert, Unpool
from poolgpu._platform.devices import is_captured, trusts
from poolgpu._platform.torch_private import needs_dispatcher


def _statistic(
    op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: Tensor | None
) -> list[Tensor]:
    if op.reducer.is_associative:
        return extremes.extreme(op, x, mask, starts)
    return sorting.statistic(op, x, mask)


def _compute(op: Op, *operands: Any) -> Any:
    return TensorEngine().compute(op, *operands)


TABLE: Mapping[type[Op], Callable[..., list[Tensor]]] = {
    Reduce: sums.reduce,
    Sum: lambda op, *operands: tokens.sums(op, *operands) or sums.reduce(op, *operands),
    OrderStatistic: _statistic,
    WinnerGather: winners.gather,
    WinnerScatterAdd: scatter_add.scatter_add,
    Indices: winners.indices,
    Norm: norms.norm,
    KeptNorm: norms.kept_norm,
    Weighted: norms.weighted,
    WeightedLogs: norms.weighted_logs,
    Smooth: smooth.statistic,
    Gradient: smooth.gradient,
    Tangent: smooth.tangent,
    MinCountMask: empties.min_count_mask,
    FillEmpty: empties.fill,
    Invert: unpooling.invert,
    Gather: unpooling.gather,
    BagSum: bags.bag_sum,
    BagExtreme: bags.bag_extreme,
    BagGather: bags.bag_gather,
    BagScatterAdd: bags.bag_scatter_add,
    Composite: lambda op, *operands: op.composed(_compute, *operands),
    SegmentOrder: partial(statistics.order_statistic, _compute),
    SegmentSmooth: partial(statistics.smooth, _compute),
    SegmentGradient: partial(statistics.gradient, _compute),
    # The engine's own ops, which `adapt` makes.
    IndexedExtreme: kernels.run_indexed,
    AtIndices: kernels.run_indexed,
    Scatter: unpooling.scatter,
    LastWriters: unpooling.last_writers,
}


class TensorEngine(Engine):
    name = "torch"
    table = TABLE

    def refusal(self, op: Op, operands: Operands) -> str | None:
        return None

    def estimate(
        self, ops: Sequence[Op], planes: tuple[int, ...], dtype: torch.dtype, to_beat: float
    ) -> Estimate:
        time = 0.0
        for op in ops:
            kernel = kernels.for_operand(op, Operand(planes, dtype))
            time += kernel.nanoseconds if kernel else costs.in_chunks(op, planes, dtype)
        return Estimate(time, f"tensor ops would take about {time / 1e6:.2g} ms")

    def run(self, op: Op, *operands: Any) -> Results:
        if isinstance(op, BagOp) and is_captured(operands[0]):
            raise DeviceError(
                "a CUDA graph can hold boxes and segments only in Triton's kernels, since tensor "
                "ops make the host wait for the lists of cells"
            )
        x, y = operands[0], self._unguarded(op, *operands)
        # The transpose divides first.
        if op.transposed or not overflow.may_overflow(op, x.dtype):
            return y
        reading = nullcontext if strategy_of(x).reads_values else None
        return overflow.guarded(self._unguarded, op, y, x, operands[1], reading)

    def _unguarded(self, op: Op, *operands: Any) -> Any:
        if kernel := kernels.chosen(op, operands):
            return kernel.run(*operands)
        return super().run(op, *operands)

    def shortcut(self, op: Op, operands: Operands, is_differentiated: bool) -> Shortcut | None:
        x = operands[0]
        if not strategy_of(x).has_costs:
            return None
        if type(op) is Fractional and operands[1].dtype != working_dtype(x.dtype):
            return None
        if type(op) not in (Fractional, Unpool) and any(each is not None for each in operands[1:]):
            return None
        return _shortcut(op, x.shape, x.stride(), x.dtype, is_differentiated)

    def fused(self, op: Op, operands: Operands) -> Tensor | None:
        return fused.result(op, operands) if strategy_of(operands[0]).has_costs else None

    def adapt(self, op: Op, operands: Operands, is_differentiated: bool) -> Op:
        x, *others = operands
        if type(op) is Unpool and trusts("scatter, in order", x.device):
            return Scatter(op.window)
        if type(op) is not OrderStatistic or any(each is not None for each in others):
            return op
        if is_differentiated or needs_dispatcher(x) or op.numbering != Numbering():
            is_indexed = (is_differentiated or op.numbering) and has_backward_kernel(op, x)
        else:  # Indices that nothing else needs are best left as torch's kernel gives them.
            is_indexed = kernels.chosen(replace(op, keeps_winners=True), operands) is not None
        if not is_indexed:
            return op
        return IndexedExtreme(op.window, op.reducer, op.numbering, is_differentiated)


@lru_cache(maxsize=512)
def _shortcut(
    op: Op, shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype, trains: bool
) -> Shortcut | None:
    x = kernels.operand_of(op, shape, strides, dtype)
    return direct.shortcut(op, x, trains, TensorEngine()._unguarded)
