"""torch's own op under torch's own autograd, wherever that keeps our rules.

Nothing has less overhead: an `autograd.Function` alone takes as long as a small call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.base import Shortcut
from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.costs import BOUND_OP, PASS, SCALAR
from poolgpu._engines.tensor.direct.batches import Call
from poolgpu._engines.tensor.direct.fractional import by_torch
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import MOST_CELLS
from poolgpu._engines.tensor.native.kernels import kernels_for, row_maxima
from poolgpu._ops import overflow
from poolgpu._ops.divisor import common_divisor
from poolgpu._ops.fractional import Fractional
from poolgpu._ops.order import OrderStatistic
from poolgpu._ops.sums import Sum
from poolgpu._ops.terms import adding_dtype, terms
from poolgpu._platform.torch_private import unsafe_view

_MOST_COPIED = 1 << 15
"""Up to so many cells, a copy is quicker than an alias."""
_MOST_HALVES = 4096
"""float32 adds so many cells of a half type in sequence, and loses no digit that the type has."""

Entry = Callable[[Tensor], Tensor]


def _entry(call: Call, dtype: torch.dtype, trains: bool) -> tuple[Entry, float] | None:
    """What torch's op is given, in `dtype`, and the time of that and of the way back.

    Its autograd refuses an input that was written to before backward, though it reads only the
    shape. Our users may write to theirs, so it gets a tensor with a version counter of its own.
    """
    block, form = call.block, call.cells
    # An alias of one image would no longer look channels_last.
    is_lone_image = call.window.channels_last and block.outer == 1
    if call.window.channels_last and len(call.planes) != 2:
        return None
    if trains and not call.is_dense:
        return None
    if dtype != call.dtype:
        if dtype.itemsize * block.cells > base.MOST_BYTES / 2:
            return None
        time = PASS * dtype.itemsize / 4 * (block.cells + block.windows) + 2 * BOUND_OP
        return lambda x: x.to(dtype), time * (1 + trains)
    if not trains:
        return lambda x: x, 0 if call.is_dense else SCALAR * block.cells
    if is_lone_image and block.cells > 8 * _MOST_COPIED:
        return None
    if is_lone_image or (form.is_image and block.cells <= _MOST_COPIED):
        return Tensor.clone, PASS * block.cells + BOUND_OP
    # A gradient that is too large for malloc to reuse faults in page by page. Ours gets huge pages.
    faults = 3 * PASS * nbytes if (nbytes := dtype.itemsize * block.cells) > base.MOST_BYTES else 0
    return lambda x: unsafe_view(x, form.image), 2 * BOUND_OP + faults


def average(op: Sum, call: Call, trains: bool) -> Shortcut | None:
    window, block, dtype = call.window, call.block, call.dtype
    kernels = kernels_for(window if op.window.placement == "adaptive" else op.window, call.planes)
    is_mean = window.is_whole() and common_divisor(op.window, op.divisor) == window.cells
    if is_mean and (found := _mean(call, trains)):
        return Shortcut(_guarded(op, found[0], lambda x: x, dtype, dtype), found[1])
    if kernels is None or (division := kernels.division(op.divisor)) is None:
        return None
    if len(window.axes) == 3 and window.channels_last and trains:  # Its gradient is contiguous.
        return None
    # Forward kernels add half types in float32. Backward ones round each term, and its divisor.
    most, is_half = max(terms(window, False), terms(window, True) * trains), dtype.itemsize < 4
    is_one_term = not block.is_adaptive and terms(window, True) == 1 and window.cells <= MOST_CELLS
    rounds_once = not trains or (is_one_term and op.divisor in (1, "padded", "real"))
    wide = dtype if len(window.axes) < 3 and rounds_once else call.wide
    if most > (_MOST_HALVES if is_half else MOST_CELLS):
        wide = torch.float64
    entry = _entry(call, wide, trains)
    if entry is None or (dtype == torch.float64 and most > MOST_CELLS):
        return None
    is_copied = len(window.axes) == 3 and window.channels_last
    layout = kernels.window._replace(channels_last=window.channels_last and not is_copied)
    time = costs.of_kernel("sum", layout, call.planes) + is_copied * 2 * SCALAR * block.cells
    if trains:
        time += costs.of_kernel("spread", layout, call.planes) * (2 if wide.itemsize < 4 else 1)
    pool = _guarded(op, kernels.averaging(division), entry[0], dtype, wide)
    return Shortcut(pool, time + entry[1] + PASS / 2 * block.windows + 2 * BOUND_OP)


def _mean(call: Call, trains: bool) -> tuple[Entry, float] | None:
    """Of whole planes, which torch adds in levels. A lone one it shares among its threads."""
    block, dims = call.block, list(range(-len(call.window.axes), 0))
    if block.inner > 1 or block.outer == 1 or not call.is_dense or call.dtype != call.wide:
        return None
    time = PASS * block.cells * (0.5 + 3 * trains) + 2 * BOUND_OP
    if not trains:
        return lambda x: call.windows.result(x.mean(dims, True)), time
    # As rows, since the gradient would otherwise take the order of the one that comes in.
    return lambda x: unsafe_view(x.view(block.outer, -1).mean(1), call.windows.shape), time


def _guarded(
    op: Sum, average: Entry, enter: Entry, dtype: torch.dtype, wide: torch.dtype
) -> Callable[..., Tensor]:
    may_overflow = overflow.may_overflow(op, dtype) and (wide == dtype or wide != torch.float64)

    def pool(x: Tensor, mask: None) -> Tensor:
        u = enter(x)
        y = average(u)
        if may_overflow and not overflow.looks_finite(y):
            # The gradient does not depend on the values, so they are corrected behind autograd.
            overflow.guarded(lambda op, u, mask: average(u), op, y.detach(), u.detach(), None, None)
        return y if wide == dtype else y.to(dtype)

    return pool


def maximum(op: OrderStatistic, call: Call, trains: bool) -> Shortcut | None:
    window, block = call.window, call.block
    if window.is_whole() and window.channels_last and trains:
        # The sliding kernel's backward cannot tell the layout from a gradient of one pixel.
        window = window._replace(placement="adaptive")
    if (kernels := kernels_for(window, call.planes)) is None:
        return None
    if trains and window.channels_last and window.placement == "sliding" and max(window.outs) == 1:
        return None
    if kernels.is_row and not (trains or op.numbering):
        slowness = 1 if call.wide == call.dtype else 4  # Half types go without vectors.
        time = costs.of_row_maxima(window.axes[0], block.outer) * slowness
        return Shortcut(lambda x, *_: row_maxima(x, window.axes[0]), time)
    # That kernel copies its input, and gives contiguous results and a contiguous gradient.
    is_copied = len(window.axes) == 3 and window.channels_last and window.placement == "adaptive"
    if is_copied and trains:
        return None
    layout = window._replace(channels_last=window.channels_last and not is_copied)
    time = costs.of_kernel("max", layout, call.planes) + is_copied * 2 * SCALAR * block.cells
    return _extreme(op, call, trains, kernels.maximum if op.numbering else kernels.largest, time)


def fractional(op: Fractional, call: Call, trains: bool) -> Shortcut | None:
    if call.window.channels_last or len(call.planes) != 2:
        return None
    pool = by_torch(call.window)
    time = costs.of_kernel("max", call.window, call.planes)
    if op.numbering:
        return _extreme(op, call, trains, pool, time)
    return _extreme(op, call, trains, lambda x, samples: pool(x, samples)[0], time)


def _extreme(
    op: OrderStatistic | Fractional, call: Call, trains: bool, pool: Callable[..., Any], time: float
) -> Shortcut | None:
    block, dtype = call.block, call.dtype
    wide = adding_dtype(call.window, dtype) if trains else dtype
    if isinstance(op, Fractional):  # Its windows are placed in the input's dtype.
        wide = torch.promote_types(wide, call.wide)
    has_few_indices = 8 * block.windows <= base.MOST_BYTES or (op.numbering and not trains)
    if (
        wide not in (dtype, call.wide)
        or not has_few_indices
        or not (entry := _entry(call, wide, trains))
    ):
        return None
    enter, count = entry[0], 1 if isinstance(op, Fractional) else 0  # That passes on its samples.

    def values(x: Tensor, *others: Tensor | None) -> Tensor:
        y = pool(enter(x), *others[:count])
        return y if wide == dtype else y.to(dtype)

    def with_indices(x: Tensor, *others: Tensor | None) -> tuple[Tensor, Tensor]:
        y, indices = pool(enter(x), *others[:count])
        return y.to(dtype), indices.clone() if trains else indices  # Backward needs the original.

    time += entry[1] + trains * (1.5 * SCALAR * block.windows + PASS / 2 * block.cells) + BOUND_OP
    return Shortcut(with_indices if op.numbering else values, time)
