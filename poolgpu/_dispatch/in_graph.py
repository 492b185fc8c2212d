"""Dynamo puts a call in its graph whole, since it cannot trace a `Function`'s `jvp`.

Importing this imports the compiler, which takes seconds.
"""

import torch
from torch import Tensor

from poolgpu._dispatch import eager
from poolgpu._ops.op import Results
from poolgpu._ops.records import unflatten


@torch.compiler.allow_in_graph
def call(backend: str, flat_op: tuple, *operands: Tensor | None) -> Results:
    return eager.call(backend, unflatten(flat_op), operands, is_compiled=True)
