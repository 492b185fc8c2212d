"""Adaptive pooling: the caller gives the output's size, and the windows follow from it."""

from collections.abc import Sequence
from typing import SupportsIndex

from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.adaptive import adaptive_window
from poolgpu._arguments.request import Request, Windowed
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


def _adaptive_avg_pool(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    *,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
) -> Request:
    """The means of `output_size` windows that cover {axes}.

    >>> {name}(x, {output_size}).flatten()
    tensor([2.5000, 6.5000])
    """
    window = adaptive_window(input, rank, output_size, is_average=True)
    reducers.check_averaged(input)
    return reducers.average(Windowed(input, window, mask, weight=weight))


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
    window = adaptive_window(input, rank, output_size, is_average=False)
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
