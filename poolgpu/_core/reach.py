"""The limit on windows that dwarf their input, for statistics whose cost follows the window."""

import math

from torch import Tensor

from poolgpu._core.window import Window
from poolgpu._errors import ArgumentError

_MOST_TIMES = 32
_FREE_IN_PLANE, _FREE_IN_ALL = 1 << 16, 1 << 22
"""Up to so many cells in one plane, or in all of them, any window is cheap."""


def check_reach(window: Window, x: Tensor, sorts: bool = False) -> None:
    """Refuses padding that has a mode and dwarfs `x`, or such a footprint if the op `sorts`."""
    if window.padding_mode is not None:
        name, cells = "with its padding, a plane", math.prod(window.over_padded().sizes)
    elif sorts and window.footprint is not None:
        name, cells = "the footprint", window.cells
    else:
        return
    plane = math.prod(window.sizes)
    most = max(_FREE_IN_PLANE, _MOST_TIMES * plane, _FREE_IN_ALL * plane // max(x.numel(), 1))
    if cells > most:
        raise ArgumentError(
            f"kernel_size={window.kernel}: {name} has {cells:,} cells, but for an input of shape "
            f"{tuple(x.shape)} this statistic takes at most {most:,}"
        )
