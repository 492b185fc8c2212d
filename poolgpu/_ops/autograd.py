"""Takes an `Op` through autograd and the dispatcher to the backend of the name given.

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

from poolgpu._core.footprint import as_text
from poolgpu._core.op import MAX_OPERANDS, MAX_RESULTS, Op, Operands, Run, packed, unpacked
from poolgpu._core.records import flatten
from poolgpu._ops import autocast, backend, codec, profiler, sharded
from poolgpu._torch import engine as tensor_ops
from poolgpu._torch import export, tiny
from poolgpu._torch_private import (
    forward_mode,
    in_compiled_autograd,
    is_functionalizing,
    is_profiling,
    is_transforming,
    may_have_tangents,
    needs_dispatcher,
    untraced,
)


def call(name: str, op: Op, operands: Operands) -> Any:
    """A user's call, outside Dynamo."""
    x, is_differentiated = operands[0], differentiated(*operands)
    if autocast.widens(op, x):
        operands = (x := x.float(), *operands[1:])
    if export.exporting():
        return export.lower(op, *operands)
    if name == "auto" and _is_plain(operands, is_differentiated):
        pool = tiny.pool_for(op, x.shape, x.dtype, is_differentiated)
        if pool is not None:
            return profiler.through_torch(pool, op, x) if is_profiling() else pool(x)
    if (mesh := sharded.mesh_of(operands)) is not None:
        return sharded.call(partial(call, name), mesh, op, operands)
    if name != "webgpu":
        op = tensor_ops.adapted(op, operands, is_differentiated)
    return carry_out(partial(_run, name), op, operands, is_differentiated)


def _is_plain(operands: Operands, is_differentiated: bool) -> bool:
    """Whether the only operand is an ordinary CPU tensor, under no more than plain autograd."""
    x = operands[0]
    if not x.is_cpu or needs_dispatcher(x) or x.numel() > tiny.MOST_CELLS or x.is_neg():
        return False
    for operand in operands[1:]:
        if operand is not None:
            return False
    return not (is_differentiated and (may_have_tangents() or is_transforming()))


def carry_out(run: Run, op: Op, operands: Operands, is_differentiated: bool) -> Any:
    op, operands = op.prepare(run, operands, is_differentiated)
    return op.finish(run, operands, run(op, *operands))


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


def _run(name: str, op: Op, *operands: Tensor | None) -> Any:
    """Runs one op, and records its derivative if that is wanted."""
    if is_dynamo_compiling():  # An eager backward that compiled code started.
        return _run_untraced(name, op, *operands)
    if is_transforming():
        if is_functionalizing():  # That transform takes no `Function`.
            return _through_custom_op(name, op, operands)
        return _Transformable.apply(name, op, *operands)
    if differentiated(*operands):
        return _Pooling.apply(name, op, *operands)
    return _compute(name, op, operands)


_run_untraced = untraced(_run)


def _compute(name: str, op: Op, operands: Operands) -> Any:
    for operand in operands:
        if operand is not None and needs_dispatcher(operand):
            return _through_custom_op(name, op, operands)
    if op.window.footprint is not None and isinstance(op.window.footprint, Tensor):
        return _through_custom_op(name, op, operands)
    return backend.run(name, op, operands)


# The autograd functions


def _remember(ctx: Any, name: str, op: Op, operands: Operands, results: Operands) -> None:
    ctx.backend, ctx.op, ctx.result_count = name, op, len(results)
    ctx.function = profiler.thread.function
    if len(results) > 2:  # Only the first has derivatives, and a second is never a float.
        ctx.mark_non_differentiable(*results[1:])
    saved = op.saves(operands, results)
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, needs: Sequence[bool], grad: Tensor | None) -> tuple[Tensor | None, ...]:
    if grad is None:
        grads: Operands = ()
    elif is_dynamo_compiling() and in_compiled_autograd():
        from poolgpu._ops import in_graph  # It imports the compiler.

        grads = in_graph.backward(ctx.backend, flatten(ctx.op), ctx.saved_tensors, needs, grad)
    elif not is_dynamo_compiling() and is_profiling():
        with profiler.calling(profiler.backward_of(ctx.function)):
            grads = backward(ctx.backend, ctx.op, ctx.saved_tensors, needs, grad)
    else:
        grads = backward(ctx.backend, ctx.op, ctx.saved_tensors, needs, grad)
    return (*grads, *[None] * (len(needs) - len(grads)))


def backward(name: str, op: Op, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
    return op.backward(partial(_run, name), saved, needs, grad)


class _Pooling(torch.autograd.Function):
    """Has no `setup_context`, with which `apply` would inspect a signature on every call."""

    @staticmethod
    def forward(ctx: Any, name: str, op: Op, *operands: Tensor | None) -> Any:
        results = _compute(name, op, operands)
        _remember(ctx, name, op, operands, unpacked(results))
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, None, *_gradients(ctx, ctx.needs_input_grad[2:], grads[0])

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # torch turns forward mode off here, which makes a jvp of a jvp silently 0. With it on,
        # saved tensors must shed this level's tangents, and keep those of the outer levels.
        with forward_mode(True):
            saved = [x if x is None else forward_ad.unpack_dual(x)[0] for x in ctx.saved_tensors]
            tangent = ctx.op.jvp(partial(_run, ctx.backend), saved, tangents[2:])
        return tangent if ctx.result_count == 1 else (tangent, *[None] * (ctx.result_count - 1))


class _Transformable(_Pooling):
    """The form that `torch.func` asks for."""

    @staticmethod
    def forward(name: str, op: Op, *operands: Tensor | None) -> Any:  # type: ignore[override]
        return _compute(name, op, operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: Operands, output: Any) -> None:
        _remember(ctx, inputs[0], inputs[1], inputs[2:], unpacked(output))

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], name: str, op: Op, *operands: Any) -> Any:
        """The batch becomes one more plane dimension, the first."""
        rank = operands[0].dim() - (dims[2] is not None)
        broadcast_ranks = {"mask": rank, "exponent": rank - len(op.window.axes)}
        moved = []
        for role, x, dim in zip(op.operands, operands, dims[2:], strict=True):
            if dim is not None:
                missing = broadcast_ranks.get(role, x.dim() - 1) - (x.dim() - 1)
                x = x.movedim(dim, 0)[(slice(None), *[None] * missing)]
            elif x is not None and role not in broadcast_ranks:
                x = x.expand(info.batch_size, *x.shape)
            moved.append(x)
        return op.batched(partial(_run, name), moved), 0


# The custom op. Batched gradients take no list of tensors, so it has a fixed number of operands and
# of results. Spare operands are None, and a spare result is empty.

_LIBRARY = torch.library.Library("poolgpu", "DEF")
_OPTIONAL = "".join(f"Tensor? operand{at}, " for at in range(1, MAX_OPERANDS))
_LIBRARY.define(
    f"pool(Tensor x, {_OPTIONAL}str backend, SymInt[] symbols, str op, Tensor? footprint) "
    f"-> ({', '.join(['Tensor'] * MAX_RESULTS)})"
)
_POOL = torch.ops.poolgpu.pool.default


def _through_custom_op(name: str, op: Op, operands: Operands) -> Any:
    results = _POOL(*operands, *[None] * (MAX_OPERANDS - len(operands)), name, *codec.encode(op))
    return packed(results[: len(op.dtypes(operands[0].dtype))])


def _decoded(arguments: Operands) -> tuple[str, Op, Operands]:
    name, *encoded = arguments[MAX_OPERANDS:]
    op = codec.decode(*encoded)
    return name, op, arguments[: len(op.operands)]


def _with_spares(results: Sequence[Tensor]) -> tuple[Tensor, ...]:
    spares = range(len(results), MAX_RESULTS)
    return *results, *[results[0].new_empty(0, dtype=torch.uint8) for _ in spares]


def _real(*arguments: Any) -> Any:
    footprint = None if arguments[-1] is None else as_text(arguments[-1])
    return _with_spares(unpacked(backend.run(*_decoded((*arguments[:-1], footprint)))))


def _fake(*arguments: Any) -> Any:
    _, op, operands = _decoded(arguments)
    return _with_spares(op.new_results(operands[0]))


_LIBRARY.impl("pool", _real, "CompositeExplicitAutograd")
torch.library.register_fake(_POOL, _fake, lib=_LIBRARY)
torch.library.register_autograd(
    _POOL,
    lambda ctx, grad, *_: _gradients(ctx, ctx.needs_input_grad, grad),
    setup_context=lambda ctx, inputs, output: _remember(ctx, *_decoded(inputs), output),
    lib=_LIBRARY,
)
