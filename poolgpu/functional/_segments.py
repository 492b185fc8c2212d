"""Pooling over segments of uneven length."""

from typing import SupportsIndex

from torch import Tensor

from poolgpu._arguments.request import Request
from poolgpu._arguments.segment_reducers import Reduce, pool_segments
from poolgpu._ops.ranks import Interpolation
from poolgpu._publish.functions import public


@public()
def segment_pool(
    input: Tensor,
    reduce: Reduce,
    *,
    lengths: Tensor | None = None,
    index: Tensor | None = None,
    offsets: Tensor | None = None,
    size: SupportsIndex | None = None,
    dim: SupportsIndex = 0,
    fill_value: float | None = None,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    return_indices: bool = False,
    correction: float = 1,
    q: float | None = None,
    interpolation: Interpolation = "linear",
) -> Request:
    """Pools segments of uneven length along one axis. Give `lengths`, `index` or `offsets`.

    A jagged nested tensor needs none of them, and gives a row for each item.

    Args:
        reduce: "sum", "mean", "max", "min", "var", "std", "logsumexp", "soft", "median",
            "quantile" or "mode".
        lengths: The number of cells in each of the consecutive segments. They add up to the axis.
        index: The segment of each cell, in any order.
        offsets: Where each of the consecutive segments starts, and then the length of the axis.
        size: The number of segments for `index`. None means its largest entry plus 1, which
            compile, export and `explain` cannot know.
        dim: The pooled axis.
        fill_value: What an empty segment gives. None means what an empty window does.
        mask: Only cells where it is nonzero count. It broadcasts to the input, and the `index` of a
            cell that it drops in every channel may be anything.
        weight: For a sum or a mean, each cell's weight. It broadcasts to the input.
        return_indices: For max, min, median and mode, also return each chosen cell's position
            along `dim`, or -1 for an empty segment.
        correction: For var and std, `n` squared deviations are divided by `n - correction`.
        q: For a quantile, one number from 0 to 1.
        interpolation: What lies between two cells for a quantile: "linear", "midpoint", "lower",
            "higher" or "nearest".

    Shape:
        The output has the input's shape, but with one cell along `dim` for each segment.

    >>> x = torch.tensor([1.0, 4, 3, 2, 8])
    >>> {name}(x, "max", lengths=torch.tensor([3, 0, 2]))
    tensor([4., -inf, 8.])
    >>> {name}(x, "mean", index=torch.tensor([1, 0, 1, 0, 2]))
    tensor([3., 2., 8.])
    """
    return pool_segments(
        input, reduce, lengths=lengths, index=index, offsets=offsets, size=size, dim=dim,
        fill_value=fill_value, mask=mask, weight=weight, return_indices=return_indices,
        correction=correction, q=q, interpolation=interpolation,
    )  # fmt: skip
