"""Runs an engine's `Shortcut`, with as little Python as its derivative allows."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._dispatch import autograd, profiler
from poolgpu._engines.base import DeclinedError, Engine, Shortcut
from poolgpu._ops.op import Op, Operands, Results, unpacked
from poolgpu._platform.torch_private import (
    is_lazy_zero,
    is_profiling,
    is_transforming,
    may_have_tangents,
    needs_dispatcher,
)

_RUN = partial(autograd.run, "auto")


def may_take(operands: Operands, is_differentiated: bool) -> bool:
    """Whether the tensors are plain memory, and the only derivative may be a backward."""
    for x in operands:
        if x is not None and (needs_dispatcher(x) or x.is_neg() or is_lazy_zero(x)):
            return False
    return not (is_differentiated and (may_have_tangents() or is_transforming()))


def may_fuse(x: Tensor) -> bool:
    """Whether a call from a compiled graph is being traced, with no derivative but a backward."""
    return needs_dispatcher(x) and not (may_have_tangents() or is_transforming())


def take(engine: Engine, shortcut: Shortcut, op: Op, operands: Operands) -> Results:
    name = engine.name
    if shortcut.backward is None:
        if is_profiling():
            results = profiler.shortcut(name, shortcut.forward, op, operands)
        else:
            results = shortcut.forward(*operands)
    elif is_profiling():
        with profiler.on_engine(name, op):
            results = _Bound.apply(name, shortcut, *operands)
    else:
        results = _Bound.apply(name, shortcut, *operands)
    return results if shortcut.op is None else shortcut.op.finish(_RUN, operands, results)


class _Bound(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, engine: str, shortcut: Any, *operands: Tensor | None) -> Results:
        results, op = shortcut.forward(*operands), shortcut.op
        ctx.engine, ctx.quick = engine, shortcut.backward
        ctx.backend, ctx.op, ctx.function = "auto", op, profiler.thread.function
        ctx.save_for_backward(*op.saves(operands, unpacked(results)))
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        needs, is_traced = ctx.needs_input_grad[2:], is_dynamo_compiling()
        if not (is_traced or grad is None or torch.is_grad_enabled()) and may_take([grad], True):
            try:
                return None, None, _quickly(ctx, grad), *[None] * (len(needs) - 1)
            except DeclinedError:
                pass
        return None, None, *autograd.gradients(ctx, needs, grad)


def _quickly(ctx: Any, grad: Tensor) -> Tensor:
    if not is_profiling():
        return ctx.quick(grad, *ctx.saved_tensors)
    name = profiler.backward_of(ctx.function)
    with profiler.calling(name), profiler.on_engine(ctx.engine, ctx.op):
        return ctx.quick(grad, *ctx.saved_tensors)
