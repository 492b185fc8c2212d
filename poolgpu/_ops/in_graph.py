"""What Dynamo puts in its graph whole, since it cannot trace a `Function`'s `jvp`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._core.op import Operands
from poolgpu._core.records import unflatten
from poolgpu._ops import autograd


@torch.compiler.allow_in_graph
def call(backend: str, flat_op: Any, *operands: Tensor | None) -> Any:
    return autograd.call(backend, unflatten(flat_op), operands)


@torch.compiler.allow_in_graph
def backward(
    backend: str, flat_op: Any, saved: Operands, needs: Sequence[bool], grad: Tensor
) -> Operands:
    """The backward of an eager call, under compiled autograd."""
    return autograd.backward(backend, unflatten(flat_op), saved, needs, grad)
