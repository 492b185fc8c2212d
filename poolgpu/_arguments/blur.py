"""Makes the windows of a blur, and splits one that is too long for the engines."""

from torch import Tensor

from poolgpu._arguments.any_rank import pooled_dims, windows_along
from poolgpu._arguments.options import DEFAULTS
from poolgpu._arguments.request import Request
from poolgpu._checks.limits import check_long_blur
from poolgpu._checks.operands import check_dtype
from poolgpu._checks.values import Ints, PaddingModeName, Sizes, as_int, per_axis, strides_or_kernel
from poolgpu._dispatch.call import call
from poolgpu._ops.geometry.window import MAX_BINOMIAL, Axis, Window
from poolgpu._ops.reducer import FLOATS
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import working_dtype
from poolgpu._platform.recorders import exporting, live


def blur(
    x: Tensor, sizes: Sizes, dim: Ints | None, padding_mode: PaddingModeName | None
) -> Request:
    dims = pooled_dims(x, dim, sizes, None)
    check_dtype("input", x, FLOATS)
    kernels = per_axis("kernel_size", sizes.kernel, len(dims), 1)
    if sizes.padding is None:
        steps = zip(kernels, strides_or_kernel("stride", sizes.stride, kernels), strict=True)
        # With `live`, a trace follows a kernel or a stride that was taken from a shape.
        pads = [as_int("padding", live(kernel + stride - 2) // 2) for kernel, stride in steps]
        sizes = sizes._replace(pairs=[(pad, pad) for pad in pads])
    # Plain padding adds nothing to a sum, just as zeros do, and costs less.
    mode = None if padding_mode in ("constant", "zeros") else padding_mode
    at = windows_along(x, dims, sizes, {**DEFAULTS, "padding_mode": mode})
    x, window = at.x, at.window._replace(is_binomial=True)
    if exporting() or max(window.kernel) <= MAX_BINOMIAL:
        return Request(Sum(window), (x, None)).then(at.restore)
    check_long_blur(sizes.kernel, x.numel(), window.axes)
    first, *others = _shorter_blurs(window)

    def finish(y: Tensor) -> Tensor:
        for each in others:
            y = call(Sum(each), y, None)
        return y.to(x.dtype)

    wide = x.to(working_dtype(x.dtype))  # So that a half type is rounded only once.
    return Request(Sum(first), (wide, None), (finish,)).then(at.restore)


def _shorter_blurs(window: Window) -> list[Window]:
    """Blurs of one axis each, whose weights multiply out to those of the long `window`."""
    blurs, axes = [], [Axis(size, size, 1) for size in window.sizes]
    for at, axis in enumerate(window.axes):
        mode, is_last = window.padding_mode, False
        while not is_last:
            # The shortest kernel goes first, while the axis is at its longest.
            kernel = (axis.kernel - 2) % (MAX_BINOMIAL - 1) + 2
            is_last = kernel >= axis.kernel
            out = axis.begin + axis.size + axis.end - kernel + 1
            axes[at] = axis if is_last else axis._replace(out=out, kernel=kernel, stride=1)
            blurs.append(window._replace(axes=tuple(axes), padding_mode=mode, sizing="floor"))
            axis, mode = Axis(out, axis.out, axis.kernel - kernel + 1, axis.stride), None
        axes[at] = Axis(axis.out, axis.out, 1)
    return blurs
