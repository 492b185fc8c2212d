"""Which engine `auto` gives an op on CPU tensors: the one that a small model expects to be faster.

Nothing is timed. The choice follows from the op, its operand's form and the adapter alone.
"""

import functools
import math
from typing import NamedTuple

import torch

from poolgpu._core.op import Op, Operands
from poolgpu._core.order import Indices, OrderStatistic
from poolgpu._torch import engine as tensor_ops
from poolgpu._webgpu.device import AdapterInfo, planned_adapter
from poolgpu.shaders._tuning import SPEEDS, Speed
from poolgpu.shaders.median_tile import MAX_CELLS, MAX_SORTED

FEW_CELLS = 4096
"""Up to here no adapter can win, whatever the op."""


class Route(NamedTuple):
    backend: str
    reason: str


_TOO_SMALL = Route("torch", "no adapter could win back its round trip and transfers")


def route(op: Op, operands: Operands) -> Route:
    """It lists the adapters only if one of them might win, and opens none."""
    x, is_masked = operands[0], op.operands[1:2] == ("mask",) and operands[1] is not None
    return _route(op, x.shape, x.stride(), x.dtype, is_masked)


@functools.lru_cache(maxsize=512)
def _route(
    op: Op, shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype, is_masked: bool
) -> Route:
    planes, window = math.prod(shape[: -len(op.window.axes)]), op.window
    if (
        planes * max(math.prod(window.sizes), math.prod(window.outs)) <= FEW_CELLS
        or not shape.numel()
    ):
        return _TOO_SMALL
    if dtype.itemsize == 8 or window.placement == "indexed" or _has_indices(op):
        return Route("torch", "shaders have no quick way with 64-bit values or with indices")
    ours = tensor_ops.nanoseconds(op, shape, strides, dtype, is_masked)
    if all(ours <= _in_shaders(op, planes, dtype, speed) for speed in SPEEDS.values()):
        return _TOO_SMALL
    adapter = planned_adapter()
    if adapter is None:
        return Route("torch", "there is no adapter")
    theirs = _in_shaders(op, planes, dtype, _speed_of(adapter))
    times = f"about {theirs / 1e6:.2g} ms on {adapter.name}, against {ours / 1e6:.2g} in tensor ops"
    return Route("webgpu" if theirs < ours else "torch", f"shaders would take {times}")


def _has_indices(op: Op) -> bool:
    return isinstance(op, Indices) or (isinstance(op, OrderStatistic) and op.has_wide_winners)


def _speed_of(adapter: AdapterInfo) -> Speed:
    return SPEEDS.get(adapter.kind, SPEEDS["integrated"])


def _in_shaders(op: Op, planes: int, dtype: torch.dtype, speed: Speed) -> float:
    """The nanoseconds of a call, transfers included."""
    window = op.window.trimmed()
    cells, outs = planes * math.prod(window.sizes), planes * math.prod(window.outs)
    # Beside the cells, winners travel too, and both ends of a norm's gradient.
    nbytes = (cells + outs) * dtype.itemsize * (2 if "y" in op.operands else 1)
    nbytes += outs * ("winners" in op.operands or len(op.dtypes(dtype)) > 1)
    if isinstance(op, OrderStatistic) and not op.reducer.is_associative:
        loads = (
            outs
            * window.cells
            * (1.5 if window.cells <= MAX_SORTED else 3 if window.cells <= MAX_CELLS else 36)
        )
    else:
        # A scan loads a cell a few times on each axis, however long its windows are.
        loads = max(cells, outs) * sum(min(a.kernel / a.stride, 4) / 2 for a in window.axes)
        loads *= op.reducer.state_values + (len(op.dtypes(dtype)) > 1)
    return speed.call + speed.byte * nbytes + speed.load * loads
