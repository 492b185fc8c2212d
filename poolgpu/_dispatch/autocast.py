"""Autocast's dtype rules, read from the installed torch, as they differ by op and device."""

import functools

import torch
from torch import Tensor

from poolgpu._torch_private import has_kernel

_HALVES = (torch.float16, torch.bfloat16)


def autocasting(x: Tensor) -> bool:
    """Whether autocast may widen `x`. It never narrows the input of a pooling op."""
    if x.dtype not in _HALVES:
        return False
    device = x.device.type
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def cast(x: Tensor, *ops: str) -> Tensor:
    """`x` as autocast would pass it through the aten `ops`."""
    return x.float() if any(_runs_in_float32(op, x.device.type) for op in ops) else x


@functools.cache
def _runs_in_float32(op: str, device: str) -> bool:
    """Autocast either leaves one of these ops alone or has a kernel that widens its input."""
    return has_kernel(f"aten::{op}", f"Autocast{device.upper()}")
