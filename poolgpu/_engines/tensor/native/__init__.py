"""Runs an op by torch's own kernel, where that keeps every rule of ours and is the quicker way.

| torch's kernels | so |
|---|---|
| add in sequence | a sum has few cells |
| in backward, add half types at half precision | they get float32 where windows overlap |
| give an int64 for each maximum | it becomes a winner, except in the ops of `indexed.py` |
| on an accelerator, count in 32 bits | a huge batch goes in several launches |
| break a rule on some devices | `devices.py` says where each is trusted |
"""

import functools
import math

import torch
from torch import Tensor

from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.native import base, extremes
from poolgpu._engines.tensor.native.base import MOST_CELLS, Native, Operand
from poolgpu._engines.tensor.native.indexed import AtIndices, IndexedExtreme
from poolgpu._engines.tensor.native.kernels import kernels_for
from poolgpu._engines.tensor.native.parts import in_parts
from poolgpu._engines.tensor.native.sums import whole_sum, window_sum
from poolgpu._engines.tensor.strategy import Strategy, strategy_of
from poolgpu._engines.tensor.tensors import new_results
from poolgpu._ops.op import Op, Operands, unpacked
from poolgpu._ops.order import MAX, MIN, OrderStatistic
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import result_strides
from poolgpu._platform.devices import trusts


def chosen(op: Op, operands: Operands) -> Native | None:
    """torch's kernel for a call, if it has one that is better than our own algorithms."""
    if type(op) not in (Sum, OrderStatistic) or operands[1] is not None:
        return None
    x = operands[0]
    return _for_layout(op, x.shape, x.stride(), x.dtype, x.device, strategy_of(x))


def run_indexed(op: IndexedExtreme | AtIndices, x: Tensor, *indices: Tensor) -> list[Tensor]:
    if type(op) is AtIndices and not op.transposed:
        (result,), rank = new_results(op, x), len(op.window.axes)
        cells = x.flatten(-rank).gather(-1, indices[0].flatten(-rank))
        return [result.copy_(cells.view(result.shape))]
    kernel = _for_layout(op, x.shape, x.stride(), x.dtype, x.device, strategy_of(x))
    assert kernel is not None
    return list(unpacked(kernel.run(x, *indices)))


@functools.lru_cache(maxsize=512)
def _for_layout(
    op: Op,
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    strategy: Strategy,
) -> Native | None:
    rank = len(op.window.axes)
    dense = result_strides(shape, rank, op.window.channels_last)
    is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
    return for_operand(op, Operand(tuple(shape[:-rank]), dtype, is_dense, device, strategy))


def for_operand(op: Op, x: Operand) -> Native | None:
    """As `chosen`. The ops of `indexed.py` always get a kernel."""
    if not (x.dtype.is_floating_point and all((*x.planes, *op.window.outs, *op.window.sizes))):
        return None
    if type(op) is Sum and (native := whole_sum(op, x)):
        return native
    if (native := _pooling_kernel(op, x)) is None:
        return None
    if isinstance(op, IndexedExtreme | AtIndices):
        return in_parts(op, x, native, _pooling_kernel) or native
    if x.strategy.has_costs and native.nanoseconds >= costs.in_chunks(op, x.planes, x.dtype):
        return None
    return in_parts(op, x, native, _pooling_kernel)


def _pooling_kernel(op: Op, x: Operand) -> Native | None:
    if (kernels := kernels_for(op.window, x.planes)) is None:
        return None
    if type(op) is AtIndices:
        return Native(kernels.maximum_backward, 0)
    if type(op) is IndexedExtreme:
        return extremes.extreme(op, x, kernels)
    window, channels = kernels.window, math.prod(x.planes[-1:])
    if not (
        x.strategy.has_costs or (window.cells <= MOST_CELLS and base.fits_launch(window, channels))
    ):
        return None
    if type(op) is OrderStatistic and op.reducer in (MAX, MIN) and trusts("max_pool", x.device):
        return extremes.extreme(op, x, kernels)
    return window_sum(op, x, kernels) if type(op) is Sum else None
