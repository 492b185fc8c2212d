"""The calls that torch has too, on a CPU, with each step chosen and bound ahead of time.

The engine's general methods take some hundred microseconds of Python, which is as long as torch
needs for a whole call of middling size. Here a call that was seen before runs only its ops.

| file | job |
|---|---|
| `floor.py` | torch's op under torch's autograd, which another way must beat by a margin |
| `steps.py`, `plans.py` | the ways to pool axes of dense memory, and the quickest chain of them |
| `batches.py` | runs a plan on a call's tensors, a chunk at a time |
| the others | a kind of call each |
"""

import functools
import math
from dataclasses import replace

import torch

from poolgpu._engines.base import Shortcut
from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.direct import (
    extremes,
    floor,
    fractional,
    norms,
    sums,
    unpooling,
)
from poolgpu._engines.tensor.direct.batches import Call, call_of
from poolgpu._engines.tensor.native.base import Native, Operand
from poolgpu._engines.tensor.native.indexed import AtIndices, IndexedExtreme
from poolgpu._engines.tensor.native.sums import whole_sum
from poolgpu._ops import overflow
from poolgpu._ops.fractional import Fractional
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op, Run
from poolgpu._ops.order import MAX, MIN, Numbering, OrderStatistic, WinnerScatterAdd
from poolgpu._ops.sums import Sum
from poolgpu._ops.unpooling import Unpool

MARGIN = 1.3
"""Another way leaves the floor only if it should be so many times as quick. An error in the
estimates then costs a gain, and brings no loss."""
_FUNCTION = 7 * costs.BOUND_OP
"""What an `autograd.Function` takes beyond a node of torch's."""


def kernel_for(op: Op, x: Operand) -> Native | None:
    """A plan for one of the engine's ops, however long it takes."""
    if (call := call_of(op.window, x, has_indices=len(op.dtypes(x.dtype)) > 1)) is None:
        return None
    if type(op) is AtIndices:
        return extremes.backward(call) if op.transposed else None
    if type(op) is Sum:
        return whole_sum(op, x) or sums.kernel(op, call)
    if not isinstance(op, IndexedExtreme | OrderStatistic) or op.reducer not in (MAX, MIN):
        return None
    index_dtype = torch.int64 if isinstance(op, OrderStatistic) and op.keeps_winners else None
    index_dtype = op.index_dtype if isinstance(op, IndexedExtreme) else index_dtype
    ways = [extremes.kernel(op.reducer, index_dtype, each) for each in (call, call.whole())]
    if (kernel := costs.quickest(ways)) and isinstance(op, OrderStatistic) and op.keeps_winners:
        return extremes.with_winners(op, kernel, call)
    return kernel


def shortcut(op: Op, x: Operand, trains: bool, careful: Run) -> Shortcut | None:
    """The floor or a plan, unless the engine's general method, `careful`, is quicker."""
    has_indices = isinstance(op, Fractional | OrderStatistic) and (trains or bool(op.numbering))
    if (call := call_of(op.window, x, has_indices)) is None:
        return None
    if type(op) is Unpool:
        return unpooling.shortcut(call, trains)
    found = _quickest(op, x, call, trains, careful)
    return fractional.checking(op, found) if type(op) is Fractional else found


def _quickest(op: Op, x: Operand, call: Call, trains: bool, careful: Run) -> Shortcut | None:
    base = own = None
    if type(op) is Sum:
        base, own = floor.average(op, call, trains), functools.partial(_sum, op, x, call)
    elif type(op) is Norm and norms.is_plain(op):
        own = functools.partial(_norm, op, call)
    elif type(op) is Fractional:
        base, own = floor.fractional(op, call, trains), functools.partial(_extreme, op, call)
    elif type(op) is OrderStatistic and op.reducer in (MAX, MIN):
        if op.reducer is MAX and op.numbering in (None, Numbering()):
            base = floor.maximum(op, call, trains)
        if not (op.numbering and op.numbering.column_major):
            own = functools.partial(_extreme, op, call)
    if own is None or (base and base.nanoseconds < costs.QUICK + trains * _FUNCTION):
        return base
    planned, general = own(trains, careful), _general(op, x, trains)
    least = min(general, planned.nanoseconds if planned else math.inf)
    if base and base.nanoseconds <= MARGIN * least:
        return base
    return planned if least < general else None


def _general(op: Op, x: Operand, trains: bool) -> float:
    """Its estimate is the roughest, so it needs the widest margin. It wins on large windows."""
    ops = [op]
    if isinstance(op, Fractional | OrderStatistic):
        keeps_winners = trains or bool(op.numbering)
        ops = [OrderStatistic(op.window, op.reducer, keeps_winners=keeps_winners)]
        ops += [WinnerScatterAdd(op.window)] * keeps_winners
    elif trains:
        ops.append(op)
    return MARGIN**2 * sum([costs.in_chunks(each, x.planes, x.dtype) for each in ops])


def _with_backward(op: Op, forward: Native | None, backward: Native | None) -> Shortcut | None:
    if forward is None or backward is None:
        return None
    time = forward.nanoseconds + backward.nanoseconds + _FUNCTION
    return Shortcut(forward.run, time, op, backward.run)


def _alone(kernel: Native | None) -> Shortcut | None:
    return kernel and Shortcut(kernel.run, kernel.nanoseconds)


def _sum(op: Sum, x: Operand, call: Call, trains: bool, careful: Run) -> Shortcut | None:
    forward = kernel_for(op, x)
    if forward and overflow.may_overflow(op, x.dtype):
        plain, windows = forward.run, math.prod((*x.planes, *op.window.outs))

        def guarded(x: torch.Tensor, mask: None) -> torch.Tensor:
            y: torch.Tensor = plain(x, mask)  # type: ignore[assignment]
            return (
                y if overflow.looks_finite(y) else overflow.guarded(careful, op, y, x, mask, None)
            )

        forward = Native(guarded, forward.nanoseconds + costs.PASS / 2 * windows + costs.BOUND_OP)
    if not trains:
        return _alone(forward)
    if lone := floor.average(op, call, trains=False):
        forward = costs.quickest([forward, Native(lone.forward, lone.nanoseconds)])
    return _with_backward(op, forward, kernel_for(replace(op, transposed=True), x))


def _norm(op: Norm, call: Call, trains: bool, careful: Run) -> Shortcut | None:
    if not trains:
        return _alone(norms.forward(op, call, careful))
    op = replace(op, is_precise=True)
    return _with_backward(op, norms.forward(op, call, careful), norms.backward(op, call, careful))


def _extreme(
    op: OrderStatistic | Fractional, call: Call, trains: bool, careful: Run
) -> Shortcut | None:
    lone = None if call.is_whole else _extreme(op, call.whole(), trains, careful)

    def forward(index_dtype: torch.dtype | None) -> Native | None:
        if isinstance(op, Fractional):
            return fractional.kernel(index_dtype, call)
        return extremes.kernel(op.reducer, index_dtype, call)

    if not trains and op.numbering in (None, Numbering()):
        return costs.quickest([lone, _alone(forward(torch.int64 if op.numbering else None))])
    indexed = IndexedExtreme(op.window, op.reducer, op.numbering, trains, call.index_dtype)
    planned = _with_backward(indexed, forward(call.index_dtype), extremes.backward(call))
    return costs.quickest([lone, planned])
