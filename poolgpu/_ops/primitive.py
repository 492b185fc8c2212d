"""What a primitive is, and how a call finds its way through autograd to a backend.

A custom op alone gives zeros under `torch.func.jvp`, and an `autograd.Function` alone fails on
batched gradients and fake tensors. So each primitive is a custom op inside a `Function`, and a
call skips whichever of the two it does not need.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from poolgpu._backends import choice
from poolgpu._backends.interface import Backend, result_strides
from poolgpu._ops import codec
from poolgpu._torch_private import (
    forward_mode,
    is_functionalizing,
    is_transforming,
    may_have_tangents,
    needs_dispatcher,
    untraced,
)
from poolgpu._window import Window

Operands = Sequence[Any]
"""Tensors, of which the optional ones may be `None`."""

_LIBRARY = torch.library.Library("poolgpu", "DEF")


@dataclasses.dataclass
class Primitive:
    """One step of a backend with all its arguments but the tensors, on which it is called."""

    backend: str
    op: ClassVar[Any]

    def run(self, backend: Backend, *operands: Any) -> Any:
        raise NotImplementedError

    def blank(self, *operands: Any) -> Any:
        """The result's shape, strides and dtype, without its values."""
        raise NotImplementedError

    def saves(self, operands: Operands, result: Any) -> Operands:
        """The tensors that the derivatives need."""
        return ()

    def backward(self, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        """The gradients of the leading operands. The others get none."""
        raise NotImplementedError

    def jvp(self, saved: Operands, tangents: Operands) -> Any:
        raise NotImplementedError

    def broadcast_ranks(self, ranks: Sequence[int]) -> dict[int, int]:
        """For each operand that broadcasts, by position, the rank it broadcasts to."""
        return {}

    def batched(self, size: int, operands: Operands) -> Any:
        """The results for operands whose first plane dimension is `vmap`'s."""
        return self(*operands)

    def __call__(self, *operands: Tensor | None) -> Any:
        if is_dynamo_compiling():  # an eager backward that compiled code started
            return _untraced(self, *operands)
        if is_transforming():
            if is_functionalizing():  # which takes no `Function`
                return self.through_op(operands)
            return _Transformable.apply(self, *operands)
        if differentiated(*operands):
            return _Pooling.apply(self, *operands)
        return self.compute(operands)

    def compute(self, operands: Operands) -> Any:
        for operand in operands:
            if operand is not None and needs_dispatcher(operand):
                return self.through_op(operands)
        return self.on_backend(operands)

    def through_op(self, operands: Operands) -> Any:
        return self.op(*operands, *codec.encode(self))

    def on_backend(self, operands: Operands) -> Any:
        first = operands[1] if operands[0] is None else operands[0]
        return choice.run(self.backend, first, lambda backend: self.run(backend, *operands))


_untraced = untraced(Primitive.__call__)


def differentiated(*operands: Tensor | None) -> bool:
    """Whether a gradient or a tangent may pass through a call on `operands`."""
    if may_have_tangents():
        return True
    if torch.is_grad_enabled():
        for operand in operands:
            if operand is not None and operand.requires_grad:
                return True
        return is_transforming()  # a batched tensor hides whether it requires a gradient
    return False


def blank(like: Tensor, window: Window, sizes: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An empty result with `like`'s planes."""
    shape = (*like.shape[: -len(sizes)], *sizes)
    strides = result_strides(shape, len(sizes), window.channels_last)
    return like.new_empty_strided(shape, strides, dtype=dtype)


def _remember(ctx: Any, primitive: Primitive, operands: Operands, result: Any) -> None:
    ctx.primitive = primitive
    saved = primitive.saves(operands, result)
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, needs: Sequence[bool], grad: Tensor | None) -> tuple[Tensor | None, ...]:
    grads = () if grad is None else ctx.primitive.backward(ctx.saved_tensors, needs, grad)
    return (*grads, *[None] * (len(needs) - len(grads)))


class _Pooling(torch.autograd.Function):
    """Has no `setup_context`, with which `apply` would inspect a signature on every call."""

    @staticmethod
    def forward(ctx: Any, primitive: Primitive, *operands: Tensor | None) -> Any:
        result = primitive.compute(operands)
        _remember(ctx, primitive, operands, result)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, *_gradients(ctx, ctx.needs_input_grad[1:], grads[0])

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # torch turns forward mode off here, which makes a jvp of a jvp silently 0. With it on,
        # saved tensors must shed this level's tangents, and keep those of the outer levels.
        with forward_mode(True):
            saved = [x if x is None else forward_ad.unpack_dual(x)[0] for x in ctx.saved_tensors]
            return ctx.primitive.jvp(saved, tangents[1:])


class _Transformable(_Pooling):
    """The form that `torch.func` asks for."""

    @staticmethod
    def forward(primitive: Primitive, *operands: Tensor | None) -> Any:  # type: ignore[override]
        return primitive.compute(operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: Operands, output: Any) -> None:
        _remember(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], primitive: Primitive, *operands: Any) -> Any:
        """The batch becomes one more plane dimension, the first."""
        pairs = list(zip(operands, dims[1:], strict=True))
        ranks = [0 if x is None else x.dim() - (dim is not None) for x, dim in pairs]
        targets = primitive.broadcast_ranks(ranks)
        moved = []
        for position, (x, dim) in enumerate(pairs):
            if dim is not None:
                missing = targets.get(position, ranks[position]) - ranks[position]
                x = x.movedim(dim, 0)[(slice(None), *[None] * missing)]
            elif x is not None and position not in targets:
                x = x.expand(info.batch_size, *x.shape)
            moved.append(x)
        return primitive.batched(info.batch_size, moved), 0


def register(kind: type[Primitive], operands: str, results: str = "Tensor") -> None:
    """Defines the custom op of a primitive, given the tensors of its schema."""
    name = kind.__name__.lower()
    _LIBRARY.define(f"{name}({operands}, SymInt[] symbols, str arguments) -> {results}")
    kind.op = getattr(torch.ops.poolgpu, name).default
    decode = functools.partial(codec.decode, kind)

    def real(*args: Any) -> Any:
        return decode(*args[-2:]).on_backend(args[:-2])

    def fake(*args: Any) -> Any:
        return decode(*args[-2:]).blank(*args[:-2])

    def setup_context(ctx: Any, inputs: Operands, output: Any) -> None:
        _remember(ctx, decode(*inputs[-2:]), inputs[:-2], output)

    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return _gradients(ctx, ctx.needs_input_grad, grads[0])

    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(kind.op, fake, lib=_LIBRARY)
    torch.library.register_autograd(kind.op, backward, setup_context=setup_context, lib=_LIBRARY)
