"""Runs an op by torch's own kernel on an accelerator, where that keeps every rule of ours.

| torch's kernels | so |
|---|---|
| add in sequence | a sum has few cells |
| in backward, add half types at half precision | they get float32 where windows overlap |
| give an int64 for each maximum | it becomes a winner, except in the ops of `indexed.py` |
| count in 32 bits | a huge batch goes in several launches |
| break a rule on some devices | `devices.py` says where each is trusted |

On a CPU, `direct` makes its plans from the same kernels.
"""

import math

from poolgpu._engines.tensor.native import base, extremes
from poolgpu._engines.tensor.native.base import MOST_CELLS, Native, Operand
from poolgpu._engines.tensor.native.indexed import AtIndices, IndexedExtreme
from poolgpu._engines.tensor.native.kernels import kernels_for
from poolgpu._engines.tensor.native.parts import in_parts
from poolgpu._engines.tensor.native.sums import whole_sum, window_sum
from poolgpu._ops.op import Op
from poolgpu._ops.order import MAX, MIN, OrderStatistic
from poolgpu._ops.sums import Sum
from poolgpu._platform.devices import trusts


def kernel_for(op: Op, x: Operand) -> Native | None:
    """torch's kernel, if it has one. The ops of `indexed.py` always get one."""
    if not (x.dtype.is_floating_point and all((*x.planes, *op.window.outs, *op.window.sizes))):
        return None
    if type(op) is Sum and (native := whole_sum(op, x)):
        return native
    native = _pooling_kernel(op, x)
    return native and in_parts(op, x, native, _pooling_kernel)


def _pooling_kernel(op: Op, x: Operand) -> Native | None:
    window = op.window.trimmed() if op.window.placement == "adaptive" else op.window
    if (kernels := kernels_for(window, x.planes)) is None:
        return None
    if type(op) is AtIndices:
        return Native(kernels.maximum_backward)
    if type(op) is IndexedExtreme:
        return extremes.extreme(op, kernels)
    window, channels = kernels.window, math.prod(x.planes[-1:])
    if window.cells > MOST_CELLS or not base.fits_launch(window, channels):
        return None
    if type(op) is OrderStatistic and op.reducer in (MAX, MIN) and trusts("max_pool", x.device):
        return extremes.extreme(op, kernels)
    return window_sum(op, x, kernels) if type(op) is Sum else None
