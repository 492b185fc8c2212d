"""What the choice of a kernel depends on, and what comes of it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from poolgpu._engines.tensor.strategy import CPU, HOST, Strategy
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.op import Results
from poolgpu._ops.terms import MOST_TERMS

MOST_CELLS = MOST_TERMS
"""Past this the kernels lose precision in a sum and, on an accelerator, speed."""
MOST_BYTES = 30 << 20
"""What a kernel's indices and copies may take on a CPU. glibc reuses blocks of up to 32 MiB."""
LAUNCH_CELLS = 1 << 28
"""The most cells that a kernel is given on an accelerator. Some count them in 32 bits."""
GRID = 0xFFFF
"""CUDA's limit on two sides of a grid, to which some kernels give an axis of the input."""


class Native(NamedTuple):
    """One of torch's kernels or a chain of them, bound to an op and its operands' shapes."""

    run: Callable[..., Results]
    """Takes the op's operands, which have no mask, and gives its results."""
    nanoseconds: float = 0
    """About how long it takes, if it is a CPU's."""
    copies: bool = False
    """Whether it copies an operand or a result."""


class Operand(NamedTuple):
    """All that the choice needs to know about an op's first operand."""

    planes: tuple[int, ...]
    dtype: torch.dtype
    is_dense: bool = True
    """Whether it lies in memory just as a result would."""
    device: torch.device = HOST
    strategy: Strategy = CPU


def fits_launch(window: Window, channels: int) -> bool:
    """Whether an accelerator's kernels take one plane, or one image if its channels are innermost.

    The sizes may be symbolic.
    """
    channels = channels if window.channels_last else 1
    sides = (*window.sizes, *window.outs, channels)
    return (
        all(math.prod(each) * channels <= LAUNCH_CELLS for each in (window.sizes, window.outs))
        and not ((window.channels_last or len(window.axes) > 2) and any(n > GRID for n in sides))
        and not (
            window.placement == "adaptive" and any(a.size * a.out >= 2**31 for a in window.axes)
        )
    )
