"""Makes the windows of adaptive pooling, which follow from the output's size."""

from torch import Tensor

from poolgpu._checks.limits import check_window
from poolgpu._checks.operands import is_channels_last, shape_of
from poolgpu._checks.values import listed
from poolgpu._checks.windows import adaptive_axes
from poolgpu._ops.geometry.window import Window


def adaptive_window(x: Tensor, rank: int, output_size: object, is_average: bool) -> Window:
    shape, output_size = shape_of("input", x), listed(output_size)
    axes = adaptive_axes(x, rank, output_size, is_average)
    window = Window(tuple(axes), "adaptive", channels_last=is_channels_last(x, shape, rank))
    check_window(("input", x), shape[:-rank], window, ("input", x), ("output_size", output_size))
    return window
