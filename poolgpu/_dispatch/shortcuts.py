"""Runs an engine's `Shortcut`, with as little Python as its derivative allows.

Each function that a call passes through here adds about a hundredth to a small call's time.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from poolgpu._dispatch import autograd, profiler, routing
from poolgpu._engines.base import DeclinedError, Engine, Shortcut
from poolgpu._ops.op import Op, Operands, Results
from poolgpu._platform.torch_private import (
    is_lazy_zero,
    is_profiling,
    is_transforming,
    may_have_tangents,
    needs_dispatcher,
)

Memo = dict[bool, tuple[Engine, Shortcut] | None]
"""For an op on tensors of one form: with and without a gradient, any shortcut and its engine."""

_RUN = partial(autograd.run, "auto")


def may_fuse(x: Tensor) -> bool:
    """Whether a call from a compiled graph is being traced, with no derivative but a backward."""
    return needs_dispatcher(x) and not (may_have_tangents() or is_transforming())


def attempt(op: Op, operands: Operands, memo: Memo) -> Results | None:
    """What the user gets, or None if no shortcut serves. No operand `needs_dispatcher`."""
    for each in operands:
        if each is not None and (each.is_neg() or is_lazy_zero(each)):
            return None
    if may_have_tangents() or is_transforming():
        return None
    trains = operands[0].requires_grad and is_grad_enabled()
    if trains not in memo:
        memo[trains] = routing.shortcut(op, operands, trains)
    if (found := memo[trains]) is None:
        return None
    engine, shortcut = found
    try:
        if is_profiling():
            results = _profiled(engine, shortcut, op, operands)
        elif shortcut.backward is None:
            results = shortcut.forward(*operands)
        else:
            results = _apply((engine, shortcut, None), *operands)
    except DeclinedError:
        return None
    return results if shortcut.op is None else shortcut.op.finish(_RUN, operands, results)


def _profiled(engine: Engine, shortcut: Shortcut, op: Op, operands: Operands) -> Results:
    if shortcut.backward is None:
        return profiler.shortcut(engine.name, shortcut.forward, op, operands)
    with profiler.on_engine(engine.name, op):
        return _apply((engine, shortcut, profiler.thread.function), *operands)


class _Bound(torch.autograd.Function):
    """Its first argument holds the engine, the shortcut, and the profiler's name for the call."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Engine, Any, str | None], *operands: Any) -> Results:
        ctx.call, shortcut = call, call[1]
        results = shortcut.forward(*operands)
        ctx.save_for_backward(
            *shortcut.op.saves(operands, results if type(results) is tuple else (results,))
        )
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        (engine, shortcut, function), needs = ctx.call, ctx.needs_input_grad[1:]
        is_usual = is_dynamo_compiling() or grad is None or is_grad_enabled()
        if not (is_usual or _is_special(grad) or may_have_tangents() or is_transforming()):
            try:
                if not is_profiling():
                    found = shortcut.backward(grad, *ctx.saved_tensors)
                else:
                    with (
                        profiler.calling(profiler.backward_of(function)),
                        profiler.on_engine(engine.name, shortcut.op),
                    ):
                        found = shortcut.backward(grad, *ctx.saved_tensors)
                return (None, found) + (None,) * (len(needs) - 1)
            except DeclinedError:
                pass
        return None, *autograd.gradients(ctx, ("auto", shortcut.op, function), needs, grad)


def _is_special(x: Any) -> bool:
    return needs_dispatcher(x) or x.is_neg() or is_lazy_zero(x)


# `Function.apply` only adds what `torch.func` needs, and takes as long again.
_apply = super(torch.autograd.Function, _Bound).apply
