"""Furnace's arguments: several spellings of each size, and names that work at any rank."""

from typing import Any

from torch import Tensor

from poolgpu._core.window import Window
from poolgpu._errors import ArgumentError, ArgumentTypeError
from poolgpu.functional._arguments import SEQUENCES, Names, Sizes, bad_value, check_length
from poolgpu.functional._bounds import check_axis_count
from poolgpu.functional._operands import check_filled, shape_of, spatial_rank
from poolgpu.functional._options import DilatedOptions
from poolgpu.functional._sliding import sliding_window, torch_window


def _either(name: str, value: Any, other_name: str, other: Any) -> tuple[str, Any]:
    if other is None:
        return name, value
    if value is not None:
        raise ArgumentError(
            f"{name}={value!r} and {other_name}={other!r} are two spellings of one argument; "
            "give only one"
        )
    return other_name, other


def furnace_sizes(spellings: tuple, dilation: Any = 1, ceil_mode: Any = False) -> Sizes:
    """The kernel, the stride and the padding, each in the one spelling that the caller used."""
    kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size = spellings
    kernel_name, kernel = _either("kernelSize", kernelSize, "kernel_size", kernel_size)
    kernel_name, kernel = _either(kernel_name, kernel, "kernelSizes", kernelSizes)
    stride_name, stride = _either("stride", stride, "strides", strides)
    padding_name, padding = _either("padding", padding, "paddings", paddings)
    if kernel is None:
        raise ArgumentTypeError("kernelSize=None: give one of kernelSize, kernelSizes, kernel_size")
    names = Names(kernel_name, stride_name, padding_name)
    return Sizes(kernel, stride, 0 if padding is None else padding, dilation, ceil_mode, names)


def check_plurals(sizes: Sizes, rank: int) -> None:
    """A plural spelling must have one value for each axis."""
    if sizes.names.kernel == "kernelSizes":
        check_length("kernelSizes", sizes.kernel, rank)
    if sizes.names.stride == "strides":
        check_length("strides", sizes.stride, rank)
    if sizes.names.padding == "paddings":
        check_length("paddings", sizes.padding, rank)


def furnace_window(
    x: Tensor, rank: int | None, spellings: tuple, ceil_mode: Any, options: DilatedOptions
) -> Window:
    """The windows over `rank` axes. If that is None, the kernel and the input decide it."""
    sizes = furnace_sizes(spellings, options["dilation"], ceil_mode)
    if rank is None:
        return _any_rank_window(x, sizes, options)
    check_plurals(sizes, rank)
    return torch_window(x, rank, sizes, options)


def _any_rank_window(x: Tensor, sizes: Sizes, options: DilatedOptions) -> Window:
    """A kernel of n values pools the last n axes, and an int every axis after the first two."""
    shape, kernel, name = shape_of("input", x), sizes.kernel, sizes.names.kernel
    if isinstance(kernel, SEQUENCES):
        rank = len(kernel)
        if not 1 <= rank <= len(shape):
            rule = f"expected from 1 to {len(shape)} values for an input of shape {tuple(shape)}"
            raise bad_value(name, kernel, rule)
    else:
        rank = spatial_rank("input", x, shape)
    check_axis_count(name, kernel, rank)
    check_filled("input", x, shape[-rank:], "a pooled axis cannot be empty")
    check_plurals(sizes, rank)
    return sliding_window(x, shape, rank, sizes, options)
