"""Adaptive pooling: the caller gives the output's size, and the windows follow from it."""

from collections.abc import Sequence
from typing import SupportsIndex

from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.request import Request, Windowed
from poolgpu._checks.limits import Blame, check_window
from poolgpu._checks.operands import batch_shape, check_filled, is_channels_last, shape_of
from poolgpu._checks.values import SEQUENCES, as_int, bad_value, check_length, listed
from poolgpu._ops.geometry.window import Window, adaptive_axis
from poolgpu._ops.order import MAX
from poolgpu._publish.functions import at_each_rank

_DOC = """
Args:
    output_size: The number of windows: an int, or for each pooled axis an int, or None to keep the
        axis's size.

Shape:
    The input is {input}. In the output, the pooled axes have `output_size`.
"""
_WITH_INDICES = """Adaptive max pooling over {axes}, with indices whatever `return_indices` says.

>>> {name}(x, {output_size})[1].flatten()
tensor([1, 4])
"""

OutputSize = SupportsIndex | Sequence[SupportsIndex | None]


def _output_sizes(output_size: object, rank: int) -> list[int | None]:
    output_size = listed(output_size)
    if not isinstance(output_size, SEQUENCES):
        return [as_int("output_size", output_size)] * rank
    check_length("output_size", output_size, rank)
    return [None if out is None else as_int("output_size", out, output_size) for out in output_size]


def _window(x: Tensor, shape: Sequence[int], rank: int, output_size: object) -> Window:
    axes = []
    for size, out in zip(shape[-rank:], _output_sizes(output_size, rank), strict=True):
        if out is not None and out < 0:
            raise bad_value("output_size", output_size, "must be at least 0")
        axes.append(adaptive_axis(size, size if out is None else out))
    window = Window(tuple(axes), "adaptive", channels_last=is_channels_last(x, shape, rank))
    check_window("input", x, shape, window, Blame(("input", x), ("output_size", output_size)))
    return window


def _adaptive_avg_pool(
    rank: int, input: Tensor, output_size: OutputSize, *, mask: Tensor | None = None
) -> Request:
    """The means of `output_size` windows that cover {axes}.

    >>> {name}(x, {output_size}).flatten()
    tensor([2.5000, 6.5000])
    """
    shape = shape_of("input", input)
    if rank > 1 and len(shape) > rank + 2 and _output_sizes(output_size, rank) == [1] * rank:
        # For an output of size 1, torch allows extra leading dimensions, and models rely on it.
        check_filled("input", input, shape[-rank:], "a pooled axis cannot be empty")
    else:
        batch_shape(input, rank, empty_channels=rank < 3 or len(shape) == rank + 1)
    reducers.check_averaged(input)
    return reducers.average(Windowed(input, _window(input, shape, rank, output_size), mask))


def _adaptive_max_pool(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    mask: Tensor | None = None,
) -> Request:
    """The largest cells of `output_size` windows that cover {axes}.

    >>> {name}(x, {output_size}).flatten()
    tensor([4., 8.])
    """
    shape = batch_shape(input, rank, empty_channels=len(shape_of("input", input)) == rank + 1)
    window = _window(input, shape, rank, output_size)
    return reducers.order_statistic(Windowed(input, window, mask), MAX, return_indices)


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = at_each_rank(
    _adaptive_avg_pool, "adaptive_avg_pool{}d", _DOC
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = at_each_rank(
    _adaptive_max_pool, "adaptive_max_pool{}d", _DOC
)
(
    adaptive_max_pool1d_with_indices,
    adaptive_max_pool2d_with_indices,
    adaptive_max_pool3d_with_indices,
) = at_each_rank(_adaptive_max_pool, "adaptive_max_pool{}d_with_indices", _WITH_INDICES, _DOC)
