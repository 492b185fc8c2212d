"""Autocast's dtype rules, read from the installed torch, as they differ by op and device."""

import functools

import torch
from torch import Tensor

from poolgpu._ops.op import Op
from poolgpu._platform.torch_private import has_kernel

_HALVES = (torch.float16, torch.bfloat16)


def is_enabled(x: Tensor) -> bool:
    if x.is_cpu:  # Asking for its device would take as long as the rest.
        return torch.is_autocast_enabled("cpu")
    device = x.device.type
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def widens(op: Op, x: Tensor) -> bool:
    """Whether autocast would make `x` float32. It never narrows the input of a pooling op."""
    if x.dtype not in _HALVES or not is_enabled(x):
        return False
    return any(_runs_in_float32(name, x.device.type) for name in op.aten_names())


@functools.cache
def _runs_in_float32(name: str, device: str) -> bool:
    """Autocast either leaves one of these ops alone or has a kernel that widens its input."""
    return has_kernel(f"aten::{name}", f"Autocast{device.upper()}")
