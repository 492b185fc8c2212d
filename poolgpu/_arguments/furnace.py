"""Furnace's arguments: several spellings of each size, and names that work at any rank."""

from collections.abc import Mapping
from typing import Annotated

from torch import Tensor

from poolgpu._arguments.any_rank import pooled_dims, windows_along, with_kernel
from poolgpu._arguments.options import DilatedOptions, Option, Positional
from poolgpu._arguments.request import Windowed
from poolgpu._arguments.sliding import torch_windows
from poolgpu._checks.values import Ints, Padding, Sizes, check_length
from poolgpu._errors import ArgumentError, ArgumentTypeError


class FurnaceOptions(DilatedOptions):
    """What every pooling takes in Furnace's spelling. Only a name with no rank has `dim`."""

    kernelSize: Annotated[Ints | None, Positional(None)]
    stride: Annotated[Ints | None, Positional(None)]
    padding: Annotated[Padding | None, Positional(None)]
    kernelSizes: Annotated[Ints | None, Positional(None)]
    strides: Annotated[Ints | None, Positional(None)]
    paddings: Annotated[Padding | None, Positional(None)]
    kernel_size: Annotated[Ints | None, Option(None)]
    dim: Annotated[Ints | None, Option(None)]
    ceil_mode: Annotated[bool, Option(False)]


def _spelling(given: Mapping[str, object], name: str, other: str) -> str:
    """The one of two names for an argument that the caller used, or else the first."""
    if given[other] is None:
        return name
    if given[name] is not None:
        both = f"{name}={given[name]!r} and {other}={given[other]!r}"
        raise ArgumentError(f"{both} are two spellings of one argument; give only one")
    return other


def furnace_sizes(
    given: Mapping[str, object], dilation: Ints = 1, ceil_mode: bool = False
) -> Sizes:
    """The kernel, the stride and the padding, each in the one spelling that the caller used."""
    kernel = _spelling(given, _spelling(given, "kernelSize", "kernel_size"), "kernelSizes")
    stride, padding = _spelling(given, "stride", "strides"), _spelling(given, "padding", "paddings")
    if given[kernel] is None and given.get("footprint") is None:
        raise ArgumentTypeError("kernelSize=None: give one of kernelSize, kernelSizes, kernel_size")
    names = kernel, stride, padding, "dilation"
    pads = 0 if given[padding] is None else given[padding]
    return Sizes(given[kernel], given[stride], pads, dilation, ceil_mode, names)


def check_plurals(given: Mapping[str, object], rank: int) -> None:
    """A plural spelling must have one value for each axis."""
    for name in "kernelSizes", "strides", "paddings":
        if given[name] is not None:
            check_length(name, given[name], rank)


def furnace_windows(
    x: Tensor, rank: int | None, options: FurnaceOptions, weight: Tensor | None = None
) -> Windowed:
    """The windows over the last `rank` axes, or along any if the function's name has no rank."""
    sizes = furnace_sizes(options, options["dilation"], options["ceil_mode"])
    sizes = with_kernel(sizes, options["footprint"])
    if rank is not None:
        check_plurals(options, rank)
        return torch_windows(x, rank, sizes, options)._replace(weight=weight)
    dims = pooled_dims(x, options["dim"], sizes, options["footprint"])
    check_plurals(options, len(dims))
    return windows_along(x, dims, sizes, options, weight)
