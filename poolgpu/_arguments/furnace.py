"""Furnace's arguments: several spellings of each size, and names that work at any rank."""

from typing import Any

from torch import Tensor

from poolgpu._arguments.any_rank import Placed, place, pooled_dims, with_kernel
from poolgpu._arguments.options import DilatedOptions
from poolgpu._arguments.sliding import torch_window
from poolgpu._checks.values import Names, Sizes, check_length
from poolgpu._errors import ArgumentError, ArgumentTypeError
from poolgpu._ops.geometry.window import Window


def _either(name: str, value: Any, other_name: str, other: Any) -> tuple[str, Any]:
    if other is None:
        return name, value
    if value is not None:
        raise ArgumentError(
            f"{name}={value!r} and {other_name}={other!r} are two spellings of one argument; "
            "give only one"
        )
    return other_name, other


def furnace_sizes(
    spellings: tuple, dilation: Any = 1, ceil_mode: Any = False, footprint: Any = None
) -> Sizes:
    """The kernel, the stride and the padding, each in the one spelling that the caller used."""
    kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size = spellings
    kernel_name, kernel = _either("kernelSize", kernelSize, "kernel_size", kernel_size)
    kernel_name, kernel = _either(kernel_name, kernel, "kernelSizes", kernelSizes)
    stride_name, stride = _either("stride", stride, "strides", strides)
    padding_name, padding = _either("padding", padding, "paddings", paddings)
    if kernel is None and footprint is None:
        raise ArgumentTypeError("kernelSize=None: give one of kernelSize, kernelSizes, kernel_size")
    names = Names(kernel_name, stride_name, padding_name)
    sizes = Sizes(kernel, stride, 0 if padding is None else padding, dilation, ceil_mode, names)
    return with_kernel(sizes, footprint)


def check_plurals(sizes: Sizes, rank: int) -> None:
    """A plural spelling must have one value for each axis."""
    if sizes.names.kernel == "kernelSizes":
        check_length("kernelSizes", sizes.kernel, rank)
    if sizes.names.stride == "strides":
        check_length("strides", sizes.stride, rank)
    if sizes.names.padding == "paddings":
        check_length("paddings", sizes.padding, rank)


def furnace_window(
    x: Tensor, rank: int, spellings: tuple, ceil_mode: Any, options: DilatedOptions
) -> Window:
    """The windows over `rank` axes."""
    sizes = furnace_sizes(spellings, options["dilation"], ceil_mode, options["footprint"])
    check_plurals(sizes, rank)
    return torch_window(x, rank, sizes, options)


def furnace_placed(
    x: Tensor, spellings: tuple, dim: Any, ceil_mode: Any, options: DilatedOptions
) -> Placed:
    """The windows of a name that has no rank."""
    sizes = furnace_sizes(spellings, options["dilation"], ceil_mode, options["footprint"])
    dims = pooled_dims(x, dim, sizes, options["footprint"])
    check_plurals(sizes, len(dims))
    return place(x, dims, sizes, options)
