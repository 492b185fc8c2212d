"""Blur pooling: a binomial filter with a stride, which keeps downsampling from aliasing."""

from typing import Any

from torch import Tensor

from poolgpu._core.reducer import FLOATS
from poolgpu._core.sums import Sum
from poolgpu._core.window import MAX_BINOMIAL, Axis, Window
from poolgpu._ops.call import call
from poolgpu._torch.export import exporting
from poolgpu._torch.export.recorders import live
from poolgpu.functional._any_rank import place, pooled_dims
from poolgpu.functional._arguments import Ints, Padding, Sizes, as_int, per_axis, strides_or_kernel
from poolgpu.functional._operands import check_dtype
from poolgpu.functional._options import DEFAULTS
from poolgpu.functional._public import public

__all__ = ["blur_pool"]


@public()
def blur_pool(
    input: Tensor,
    kernel_size: Ints = 3,
    stride: Ints | None = 2,
    padding: Padding | None = None,
    *,
    dim: Ints | None = None,
    padding_mode: str | None = "reflect",
) -> Tensor:
    """The mean of each window, with tap `i` of `k` weighted by `C(k - 1, i) / 2 ** (k - 1)`.

    Args:
        padding: As in `avg_pool`. None is `(stride + k - 2) // 2` cells at both ends.
        padding_mode: "reflect", "symmetric", "replicate" or "circular". None pads with zeros.

    >>> x = torch.tensor([0.0, 4, 0, 0, 8, 8])
    >>> {name}(x).flatten()
    tensor([2., 1., 6.])
    """
    sizes = Sizes(kernel_size, stride, padding)
    dims = pooled_dims(input, dim, sizes, None)
    check_dtype("input", input, FLOATS)
    kernels = per_axis("kernel_size", kernel_size, len(dims), 1)
    if padding is None:
        steps = zip(kernels, strides_or_kernel("stride", stride, kernels), strict=True)
        # With `live`, a trace follows a kernel or a stride that was taken from a shape.
        sizes = sizes._replace(
            pairs=[[as_int("padding", live(k + s - 2) // 2)] * 2 for k, s in steps]
        )
    # Plain padding adds nothing to a sum, just as zeros do, and costs less.
    mode: Any = None if padding_mode in ("constant", "zeros") else padding_mode
    x, window, _, view = place(input, dims, sizes, {**DEFAULTS, "padding_mode": mode})
    return view.restore(_blurred(x, window._replace(is_binomial=True)))


def _blurred(x: Tensor, window: Window) -> Tensor:
    """A kernel longer than the engines take is shorter ones in turn, whose weights multiply out."""
    while not exporting() and max(window.kernel) > MAX_BINOMIAL:
        first, rest = [], []
        for axis in window.axes:
            kernel = min(axis.kernel, MAX_BINOMIAL)
            out = axis.begin + axis.size + axis.end - kernel + 1
            first.append(axis._replace(out=out, kernel=kernel, stride=1))
            rest.append(Axis(out, axis.out, axis.kernel - kernel + 1, axis.stride))
        x = call(Sum(window._replace(axes=tuple(first), sizing="floor")), x, None)
        window = window._replace(axes=tuple(rest), padding_mode=None, sizing="floor")
    return call(Sum(window), x, None)
