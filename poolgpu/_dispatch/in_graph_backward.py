"""Compiled autograd puts the backward of an eager call in its graph whole.

Importing this imports the compiler, which takes seconds.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from poolgpu._dispatch import custom_op
from poolgpu._ops.op import Operands
from poolgpu._ops.records import unflatten


@torch.compiler.allow_in_graph
def backward(
    backend: str, flat_op: tuple, saved: Operands, needs: Sequence[bool], grad: Tensor
) -> Operands:
    return unflatten(flat_op).backward(partial(custom_op.run, backend), saved, needs, grad)
