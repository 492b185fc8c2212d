"""Runs an op by torch's own kernel, where that keeps every rule of ours and is the quicker way.

| torch's kernels | so |
|---|---|
| add in sequence | a sum has few cells |
| in backward, add half types at half precision | they get float32 where windows overlap |
| give an int64 for each maximum | on a CPU it becomes a winner, a part of the input at a time |
| on an accelerator, count in 32 bits | a huge batch goes in several launches |
| break a rule on some devices | `devices.py` says where each is trusted |
"""

import functools
import math

import torch

from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import MOST_CELLS, Native, Operand
from poolgpu._engines.tensor.native.extremes import extreme, put_at_indices, put_at_taps
from poolgpu._engines.tensor.native.kernels import kernels_for
from poolgpu._engines.tensor.native.parts import in_launches, in_parts
from poolgpu._engines.tensor.native.sums import whole_sum, window_sum
from poolgpu._ops.op import Op, Operands
from poolgpu._ops.order import MAX, MIN, OrderStatistic, WinnerScatterAdd
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import result_strides
from poolgpu._platform.devices import trusts


def chosen(op: Op, operands: Operands) -> Native | None:
    """torch's kernel for a call, if it should have one."""
    x, other = operands[0], operands[1] if len(operands) > 1 else None
    if other is not None and type(op) is not WinnerScatterAdd:
        return None
    is_wide = other is not None and other.dtype is torch.int64
    return _for_form(op, x.shape, x.stride(), x.dtype, x.device.type, is_wide)


@functools.lru_cache(maxsize=512)
def _for_form(
    op: Op,
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: str,
    is_wide: bool,
) -> Native | None:
    rank = len(op.window.axes)
    dense = result_strides(shape, rank, op.window.channels_last)
    is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
    return for_operand(op, Operand(tuple(shape[:-rank]), dtype, is_dense, device), is_wide)


def for_operand(op: Op, x: Operand, is_wide: bool = False) -> Native | None:
    """`is_wide` says that the winners which `op` is given are torch's indices."""
    if not (x.dtype.is_floating_point and all((*x.planes, *op.window.outs, *op.window.sizes))):
        return None
    native = _native(op, x, is_wide)
    if native is None:
        return None
    if not x.is_cpu:
        is_pooling_kernel = type(op) is not Sum or whole_sum(op, x) is None
        find = functools.partial(_native, is_wide=is_wide)
        return in_launches(op, x, native, find) if is_pooling_kernel else native
    if native.nanoseconds >= costs.in_chunks(op, x.planes, x.dtype):
        return None
    return native if native.spare_bytes <= base.MOST_BYTES else in_parts(op, x, native, _native)


def _native(op: Op, x: Operand, is_wide: bool = False) -> Native | None:
    if type(op) is Sum and (native := whole_sum(op, x)):
        return native
    kernels = kernels_for(op.window, x.planes)
    if kernels is None:
        return None
    if is_wide:
        return put_at_indices(kernels)
    is_small = kernels.window.cells <= MOST_CELLS
    if not (x.is_cpu or (is_small and base.fits_launch(kernels.window, math.prod(x.planes[-1:])))):
        return None
    if type(op) is OrderStatistic and op.reducer in (MAX, MIN) and trusts("max_pool", x.device):
        return extreme(op, x, kernels)
    if type(op) is Sum:
        return window_sum(op, x, kernels)
    if type(op) is WinnerScatterAdd and trusts("adaptive_max_pool2d_backward", x.device):
        return put_at_taps(op, x, kernels)
    return None
