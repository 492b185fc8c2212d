"""Fractional max pooling: windows of one size at pseudo-random starts."""

from collections.abc import Sequence

from torch import Tensor

from poolgpu._arguments.fractional import fractional_max
from poolgpu._arguments.request import Request
from poolgpu._checks.values import Ints
from poolgpu._publish.functions import at_each_rank

_DOC = """
Args:
    output_size: The number of windows: an int, or one for each pooled axis.
    output_ratio: The output's size as a fraction of the input's, if `output_size` is not given.
    _random_samples: The numbers in [0, 1) that place the windows, as `(batch, channels, {rank})`.
        By default they are drawn as torch draws them.

Shape:
    The input is {input}. In the output, a pooled axis of `L` cells has `output_size` cells, or
    `floor(L * output_ratio)`.
"""
_WITH_INDICES = """Fractional max pooling over {axes}, with indices whatever `return_indices` says.

>>> x = torch.rand(1, 1, *[9] * {rank})
>>> values, indices = {name}(x, 2, output_size=6)
>>> torch.equal(x.take(indices), values)
True
"""


def _fractional_max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Request:
    """The largest cells of windows at pseudo-random steps over {axes}.

    >>> x = torch.rand(1, 1, *[9] * {rank})
    >>> {name}(x, 2, output_size=6).shape[-1]
    6
    """
    return fractional_max(
        input, rank, kernel_size, output_size, output_ratio, return_indices, _random_samples
    )


fractional_max_pool2d, fractional_max_pool3d = at_each_rank(
    _fractional_max_pool, "fractional_max_pool{}d", _DOC, ranks=(2, 3)
)
fractional_max_pool2d_with_indices, fractional_max_pool3d_with_indices = at_each_rank(
    _fractional_max_pool, "fractional_max_pool{}d_with_indices", _WITH_INDICES, _DOC, ranks=(2, 3)
)
