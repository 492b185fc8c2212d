"""A call under Dynamo, which puts it in the graph whole: it cannot trace a `Function`'s `jvp`."""

from typing import Any

import torch
from torch import Tensor

from poolgpu._core.records import unflatten
from poolgpu._ops import autograd


@torch.compiler.allow_in_graph
def call(backend: str, flat_op: Any, *operands: Tensor | None) -> Any:
    return autograd.call(backend, unflatten(flat_op), operands)
