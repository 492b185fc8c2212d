"""Records an op's derivative, for autograd and `torch.func`, around the engine that runs it.

A custom op alone gives zeros under `torch.func.jvp`, and an `autograd.Function` alone fails on
batched gradients and fake tensors. So there is a custom op inside a `Function`, and a call skips
whichever of the two it does not need.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from poolgpu._dispatch import custom_op, profiler, routing
from poolgpu._ops.op import Op, Operands, Results, unpacked
from poolgpu._ops.records import flatten
from poolgpu._platform.torch_private import (
    forward_mode,
    in_compiled_autograd,
    is_functionalizing,
    is_profiling,
    is_transforming,
    may_have_tangents,
    needs_dispatcher,
    untraced,
)


def differentiated(*operands: Tensor | None) -> bool:
    """Whether a gradient or a tangent may pass through a call on `operands`."""
    if may_have_tangents():
        return True
    if torch.is_grad_enabled():
        for operand in operands:
            if operand is not None and operand.requires_grad:
                return True
        return is_transforming()  # A batched tensor hides whether it requires a gradient.
    return False


def run(backend: str, op: Op, *operands: Tensor | None) -> Results:
    """Runs one op, and records its derivative if that is wanted."""
    if is_dynamo_compiling():  # An eager backward that compiled code started.
        return _run_untraced(backend, op, *operands)
    if is_transforming():
        if is_functionalizing():  # That transform takes no `Function`.
            return custom_op.run(backend, op, *operands)
        return _Transformable.apply(backend, op, *operands)
    if differentiated(*operands):
        return _Pooling.apply(backend, op, *operands)
    return _compute(backend, op, operands)


_run_untraced = untraced(run)


def _compute(backend: str, op: Op, operands: Operands) -> Results:
    """Goes straight to an engine, unless a tensor or a mode must see the custom op."""
    for operand in operands:
        if operand is not None and needs_dispatcher(operand):
            return custom_op.run(backend, op, *operands)
    if op.window.footprint is not None and isinstance(op.window.footprint, Tensor):
        return custom_op.run(backend, op, *operands)
    return routing.run(backend, op, operands)


# The autograd functions


def _save(ctx: Any, backend: str, op: Op, operands: Operands, results: Operands) -> None:
    ctx.call, ctx.result_count = (backend, op, profiler.thread.function), len(results)
    if len(results) > 1:  # Only the first has a derivative, but later ones may be floats.
        ctx.mark_non_differentiable(*results[1:])
    saved = op.saves(operands, results)
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)
    ctx.set_materialize_grads(False)


def gradients(
    ctx: Any, call: tuple[str, Op, str | None], needs: Sequence[bool], grad: Tensor | None
) -> tuple[Tensor | None, ...]:
    """`call` holds the backend, the op, and the profiler's name for the call."""
    backend, op, function = call
    if grad is None:
        grads: Operands = ()
    elif is_dynamo_compiling() and in_compiled_autograd():
        from poolgpu._dispatch import in_graph_backward  # It imports the compiler.

        grads = in_graph_backward.backward(backend, flatten(op), ctx.saved_tensors, needs, grad)
    elif not is_dynamo_compiling() and is_profiling():
        with profiler.calling(profiler.backward_of(function)):
            grads = op.backward(partial(run, backend), ctx.saved_tensors, needs, grad)
    else:
        grads = op.backward(partial(run, backend), ctx.saved_tensors, needs, grad)
    return (*grads, *[None] * (len(needs) - len(grads)))


class _Pooling(torch.autograd.Function):
    """For plain autograd. It has no `setup_context`, which would make `apply` much slower."""

    @staticmethod
    def forward(ctx: Any, backend: str, op: Op, *operands: Tensor | None) -> Results:
        results = _compute(backend, op, operands)
        _save(ctx, backend, op, operands, unpacked(results))
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *gradients(ctx, ctx.call, ctx.needs_input_grad[2:], grads[0])

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # torch turns forward mode off here, which makes a jvp of a jvp silently 0. With it on,
        # saved tensors must shed this level's tangents, and keep those of the outer levels.
        backend, op, _ = ctx.call
        with forward_mode(True):
            saved = [x if x is None else forward_ad.unpack_dual(x)[0] for x in ctx.saved_tensors]
            tangent = op.jvp(partial(run, backend), saved, tangents[2:])
        return tangent if ctx.result_count == 1 else (tangent, *[None] * (ctx.result_count - 1))


class _Transformable(_Pooling):
    """For `torch.func`, which needs `setup_context` and `vmap`."""

    @staticmethod
    def forward(backend: str, op: Op, *operands: Tensor | None) -> Results:  # type: ignore[override]
        return _compute(backend, op, operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: Operands, output: Results) -> None:
        _save(ctx, inputs[0], inputs[1], inputs[2:], unpacked(output))

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], backend: str, op: Op, *operands: Any) -> Any:
        """The batch becomes one more plane dimension, the first."""
        broadcast_ranks = op.broadcast_ranks(operands[0].dim() - (dims[2] is not None))
        moved = []
        for role, x, dim in zip(op.operands, operands, dims[2:], strict=True):
            if dim is not None:
                missing = broadcast_ranks.get(role, x.dim() - 1) - (x.dim() - 1)
                x = x.movedim(dim, 0)[(slice(None), *[None] * missing)]
            elif x is not None and role not in broadcast_ranks:
                x = x.expand(info.batch_size, *x.shape)
            moved.append(x)
        return op.batched(partial(run, backend), moved), 0


torch.library.register_autograd(
    custom_op.POOL,
    lambda ctx, grad, *_: gradients(ctx, ctx.call, ctx.needs_input_grad, grad),
    setup_context=lambda ctx, inputs, output: _save(ctx, *custom_op.decoded(inputs), output),
    lib=custom_op.LIBRARY,
)
