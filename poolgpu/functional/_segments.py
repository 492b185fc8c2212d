"""Pooling over segments of uneven length."""

from typing import SupportsIndex

from torch import Tensor

from poolgpu._arguments.request import Request
from poolgpu._arguments.segments import Reduce, pool_segments, segmented
from poolgpu._publish.functions import public


@public()
def segment_pool(
    input: Tensor,
    reduce: Reduce,
    *,
    lengths: Tensor | None = None,
    index: Tensor | None = None,
    size: SupportsIndex | None = None,
    dim: SupportsIndex = 0,
    fill_value: float | None = None,
) -> Request:
    """Pools segments of uneven length along one axis. Give either `lengths` or `index`.

    A jagged nested tensor needs neither, and gives a row for each item.

    Args:
        reduce: "sum", "mean", "max" or "min".
        lengths: The number of cells in each of the consecutive segments. They add up to the axis.
        index: The segment of each cell, in any order.
        size: The number of segments for `index`. None means its largest entry plus 1, which
            compile, export and `explain` cannot know.
        dim: The pooled axis.
        fill_value: What an empty segment gives. None means 0, or for max and min an infinity.

    Shape:
        The output has the input's shape, but with one cell along `dim` for each segment.

    >>> x = torch.tensor([1.0, 4, 3, 2, 8])
    >>> {name}(x, "max", lengths=torch.tensor([3, 0, 2]))
    tensor([4., -inf, 8.])
    >>> {name}(x, "mean", index=torch.tensor([1, 0, 1, 0, 2]))
    tensor([3., 2., 8.])
    """
    return pool_segments(segmented(input, lengths, index, size, dim), reduce, fill_value)
