"""Sums, averages and their transposes by torch's kernels."""

import math
from functools import partial

from torch import Tensor

from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import MOST_CELLS, Native, Operand
from poolgpu._engines.tensor.native.kernels import Form, Kernels
from poolgpu._engines.tensor.traversal import folds
from poolgpu._ops.divisor import common_divisor
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import working_dtype
from poolgpu._ops.terms import terms
from poolgpu._platform.devices import trusts
from poolgpu._platform.pages import on_huge_pages
from poolgpu._platform.torch_private import adaptive_average_backward


def whole_sum(op: Sum, x: Operand) -> Native | None:
    """Global pooling: one reduction, or one broadcast."""
    window, divisor = op.window.trimmed(), common_divisor(op.window, op.divisor)
    if divisor is None or not window.is_whole():
        return None
    form, dtype = Form(window, x.planes, op.sizes), working_dtype(x.dtype)
    dims = list(range(-len(window.axes), 0))

    def spread(y: Tensor, mask: None) -> Tensor:
        return on_huge_pages(form.new(y)).copy_(y if divisor == 1 else y.to(dtype) / divisor)

    is_mean = divisor == window.cells and (x.dtype == dtype or trusts("mean, half types", x.device))

    def add_up(x: Tensor, mask: None) -> Tensor:
        if is_mean:
            return form.result(x.mean(dims, keepdim=True))
        return form.result(x.sum(dims, keepdim=True, dtype=dtype).div_(divisor).to(x.dtype))

    cells, channels = math.prod(x.planes) * window.cells, math.prod(x.planes[-1:])
    time = costs.PASS * cells * (1 if x.dtype == dtype else 2) + 2 * costs.BOUND_OP
    if op.transposed:
        return Native(spread, time)
    if cells > base.LAUNCH_CELLS and not trusts("sum, huge", x.device):
        return None
    is_steady = folds.is_steady(channels) if window.channels_last else cells > window.cells
    is_quick = x.is_dense and is_steady and (x.dtype == dtype or 4 * cells <= base.MOST_BYTES)
    is_taken = is_quick or cells <= folds.SERIAL_TERMS or not x.strategy.has_costs
    return Native(add_up, time) if is_taken else None


def _kernel(window: Window, transposed: bool) -> str:
    """Its name in `devices.py`."""
    if not transposed:
        return "avg_pool"
    if window.placement == "adaptive" or len(window.axes) > 2:
        return "avg_pool_backward, 3d or adaptive"
    if window.channels_last and any(axis.begin for axis in window.axes):
        return "avg_pool2d_backward, padded channels_last"
    return "avg_pool2d_backward"


def window_sum(op: Sum, x: Operand, kernels: Kernels) -> Native | None:
    division, window = kernels.division(op.divisor), kernels.window
    is_adaptive = window.placement == "adaptive"
    if (
        division is None
        or not trusts(_kernel(window, op.transposed), x.device)
        or (op.transposed and is_adaptive and not all(adaptive_average_backward))
        or terms(window, op.transposed) > MOST_CELLS
    ):
        return None
    # Forward kernels add half types in float32. Backward ones round each term, and its divisor.
    has_halves = len(window.axes) < 3 or trusts("avg_pool3d, half types", x.device)
    is_one_term = not is_adaptive and terms(window, True) == 1 and window.cells <= MOST_CELLS
    rounds_once = not op.transposed or (is_one_term and op.divisor in (1, "padded", "real"))
    dtype = x.dtype if has_halves and rounds_once else working_dtype(x.dtype)

    backward = partial(kernels.average_backward, division=division)
    run = backward if op.transposed else kernels.averaging(division)
    if dtype == x.dtype:
        # Only the plain 2d kernel writes to a result that it is given.
        is_copied = not x.is_dense or (op.transposed and (is_adaptive or len(window.axes) > 2))
        return Native(lambda x, mask: run(x), copies=is_copied)
    return Native(lambda x, mask: run(x.to(dtype)).to(x.dtype), copies=True)
