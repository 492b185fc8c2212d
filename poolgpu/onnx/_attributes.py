"""Checks ONNX's attributes, and makes the windows that they describe."""

from collections.abc import Sequence
from inspect import Parameter
from typing import Annotated, Literal, TypedDict, get_args

from torch import Tensor

from poolgpu._arguments.options import DEFAULTS, Option
from poolgpu._arguments.request import Windowed
from poolgpu._arguments.sliding import sliding_windows
from poolgpu._checks.operands import check_filled, last_dims, shape_of
from poolgpu._checks.values import Sizes, as_choice, as_int, bad_value, check_length, ints_per_axis
from poolgpu._ops.geometry.window import Sizing

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
_AUTO_PADS = get_args(AutoPad)
_SIZINGS: dict[str, Sizing] = {"VALID": "floor", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
_NAMES = "kernel_shape", "strides", "pads", "dilations"


class WindowAttributes(TypedDict):
    """What every operator over sliding windows takes."""

    kernel_shape: Annotated[Sequence[int], Option(Parameter.empty)]  # It has no default.
    strides: Annotated[Sequence[int] | None, Option(None)]
    pads: Annotated[Sequence[int] | None, Option(None)]
    auto_pad: Annotated[AutoPad, Option("NOTSET")]
    dilations: Annotated[Sequence[int] | None, Option(None)]
    ceil_mode: Annotated[int, Option(0)]


def as_switch(name: str, value: object) -> bool:
    """An attribute that ONNX gives as 0 or 1."""
    number = value if isinstance(value, bool) else as_int(name, value)
    if number not in (0, 1):
        raise bad_value(name, value, "must be 0 or 1")
    return bool(number)


def as_word(name: str, value: object, choices: tuple[str, ...]) -> str:
    """One of the `choices`, which a node holds as bytes."""
    word = value.decode(errors="replace") if isinstance(value, bytes) else value
    return as_choice(name, word, choices)


def axis_values(
    name: str, values: object, rank: int, least: int, default: int | None = None
) -> list[int]:
    if values is None and default is not None:
        return [default] * rank
    check_length(name, values, rank)
    return ints_per_axis(name, values, rank, least)


def pad_pairs(pads: object, rank: int) -> list[tuple[int, int]]:
    if pads is not None:
        check_length("pads", pads, 2 * rank, "each axis's begin and then each axis's end")
    cells = axis_values("pads", pads, 2 * rank, 0, default=0)
    return [(cells[i], cells[rank + i]) for i in range(rank)]


def onnx_windows(x: Tensor, given: WindowAttributes) -> Windowed:
    """The windows over every axis of `x` after the first two."""
    shape, pads = shape_of("x", x), given["pads"]
    rank = len(shape) - 2
    check_filled("x", x, shape[2:])
    kernel = axis_values("kernel_shape", given["kernel_shape"], rank, 1)
    strides = axis_values("strides", given["strides"], rank, 1, default=1)
    dilations = axis_values("dilations", given["dilations"], rank, 1, default=1)
    pairs, ceil_mode = pad_pairs(pads, rank), as_switch("ceil_mode", given["ceil_mode"])
    auto_pad = as_word("auto_pad", given["auto_pad"], _AUTO_PADS)
    if auto_pad != "NOTSET" and any(begin != 0 or end != 0 for begin, end in pairs):
        raise bad_value("pads", pads, f"must be absent or all 0 with auto_pad={auto_pad!r}")
    sizing = _SIZINGS.get(auto_pad)
    sizes = Sizes(kernel, strides, pads, dilations, ceil_mode, _NAMES, pairs, sizing)
    return sliding_windows("x", x, shape, last_dims(x, rank), sizes, DEFAULTS)
