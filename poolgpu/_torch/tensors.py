"""Small helpers of the tensor-op engine."""

import torch
from torch import Tensor

from poolgpu._core import padding
from poolgpu._core.tensors import bits, constant
from poolgpu._core.window import Window

BLOCK_CELLS = 1 << 21
"""About how many cells of windows are copied out at a time."""


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def read(flat: Tensor, index: Tensor, missing: float = 0) -> Tensor:
    """`flat` at `index` along the last dimension, bit for bit; `missing` where that is negative."""
    found = bits(flat).gather(-1, index.clamp(min=0))
    return torch.where(index < 0, constant(missing, flat), found).view(flat.dtype)


def kept_cells(mask: Tensor | None, window: Window, device: torch.device) -> Tensor | None:
    """Which cells of `window.over_padded()` a mask keeps. Its planes still broadcast."""
    if mask is None:
        return None
    planes = mask.shape[: -len(window.axes)]
    return padding.pad(mask.bool().to(device).expand(*planes, *window.sizes), window, True)
