"""Finds the kernels for an op that are better than the engine's general methods."""

import functools

import torch
from torch import Tensor

from poolgpu._engines.tensor import costs, direct, native
from poolgpu._engines.tensor.native.base import Native, Operand
from poolgpu._engines.tensor.native.indexed import AtIndices, IndexedExtreme
from poolgpu._engines.tensor.strategy import CPU, HOST, Strategy, strategy_of
from poolgpu._engines.tensor.tensors import new_results
from poolgpu._ops.op import Op, Operands, unpacked
from poolgpu._ops.order import OrderStatistic
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import is_dense, result_strides


def chosen(op: Op, operands: Operands) -> Native | None:
    if type(op) not in (Sum, OrderStatistic) or any(each is not None for each in operands[1:]):
        return None
    return _for_tensor(op, operands[0])


def run_indexed(op: IndexedExtreme | AtIndices, x: Tensor, *indices: Tensor) -> list[Tensor]:
    if type(op) is AtIndices and not op.transposed:
        (result,), rank = new_results(op, x), len(op.window.axes)
        cells = x.flatten(-rank).gather(-1, indices[0].flatten(-rank).long())
        return [result.copy_(cells.view(result.shape))]
    kernel = _for_tensor(op, x)
    assert kernel is not None
    return list(unpacked(kernel.run(x, *indices)))


def _for_tensor(op: Op, x: Tensor) -> Native | None:
    return _for_layout(op, x.shape, x.stride(), x.dtype, x.device, strategy_of(x))


@functools.lru_cache(maxsize=512)
def _for_layout(
    op: Op,
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    strategy: Strategy,
) -> Native | None:
    return for_operand(op, operand_of(op, shape, strides, dtype, device, strategy))


def operand_of(
    op: Op,
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device = HOST,
    strategy: Strategy = CPU,
) -> Operand:
    rank = len(op.window.axes)
    dense = result_strides(shape, rank, op.window.channels_last)
    return Operand(tuple(shape[:-rank]), dtype, is_dense(shape, strides, dense), device, strategy)


def for_operand(op: Op, x: Operand) -> Native | None:
    """The ops of `indexed.py` have no general method, and always get kernels."""
    if not x.strategy.has_costs:
        return native.kernel_for(op, x)
    kernel = direct.kernel_for(op, x)
    if kernel is None or isinstance(op, IndexedExtreme | AtIndices):
        return kernel
    return kernel if kernel.nanoseconds < costs.in_chunks(op, x.planes, x.dtype) else None
