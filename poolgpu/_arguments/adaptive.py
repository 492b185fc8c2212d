"""Makes the windows of adaptive pooling, which follow from the output's size."""

from torch import Tensor

from poolgpu._checks.limits import Blame, check_window
from poolgpu._checks.operands import batch_shape, check_filled, is_channels_last, shape_of
from poolgpu._checks.values import SEQUENCES, as_int, bad_value, check_length, listed
from poolgpu._ops.geometry.window import Window, adaptive_axis


def _output_sizes(output_size: object, rank: int) -> list[int | None]:
    output_size = listed(output_size)
    if not isinstance(output_size, SEQUENCES):
        return [as_int("output_size", output_size)] * rank
    check_length("output_size", output_size, rank)
    return [None if out is None else as_int("output_size", out, output_size) for out in output_size]


def adaptive_window(x: Tensor, rank: int, output_size: object, is_average: bool) -> Window:
    """The shapes that `x` may have are those that torch takes, which differ for an average."""
    shape, outs = shape_of("input", x), _output_sizes(output_size, rank)
    if is_average and rank > 1 and len(shape) > rank + 2 and outs == [1] * rank:
        # For an output of size 1, torch allows extra leading dimensions, and models rely on it.
        check_filled("input", x, shape[-rank:], "a pooled axis cannot be empty")
    else:
        batch_shape(x, rank, empty_channels=len(shape) == rank + 1 or (is_average and rank < 3))
    axes = []
    for size, out in zip(shape[-rank:], outs, strict=True):
        if out is not None and out < 0:
            raise bad_value("output_size", output_size, "must be at least 0")
        axes.append(adaptive_axis(size, size if out is None else out))
    window = Window(tuple(axes), "adaptive", channels_last=is_channels_last(x, shape, rank))
    check_window("input", x, shape, window, Blame(("input", x), ("output_size", output_size)))
    return window
