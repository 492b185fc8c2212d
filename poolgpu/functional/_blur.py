"""Blur pooling: a binomial filter with a stride, which keeps downsampling from aliasing."""

from torch import Tensor

from poolgpu._arguments.blur import blur
from poolgpu._arguments.request import Request
from poolgpu._checks.values import Ints, Padding, PaddingModeName, Sizes
from poolgpu._publish.functions import public


@public()
def blur_pool(
    input: Tensor,
    kernel_size: Ints = 3,
    stride: Ints | None = 2,
    padding: Padding | None = None,
    *,
    dim: Ints | None = None,
    padding_mode: PaddingModeName | None = "reflect",
) -> Request:
    """The mean of each window, with tap `i` of `k` weighted by `C(k - 1, i) / 2 ** (k - 1)`.

    Args:
        padding: As in `avg_pool`. None is `(stride + k - 2) // 2` cells at both ends.
        padding_mode: "reflect", "symmetric", "replicate" or "circular". None pads with zeros.

    >>> x = torch.tensor([0.0, 4, 0, 0, 8, 8])
    >>> {name}(x).flatten()
    tensor([2., 1., 6.])
    """
    return blur(input, Sizes(kernel_size, stride, padding), dim, padding_mode)
