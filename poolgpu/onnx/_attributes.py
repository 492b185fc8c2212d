"""Checks ONNX's attributes, and makes the `Window` that they describe."""

from typing import Any

from torch import Tensor

from poolgpu._arguments.options import DEFAULTS
from poolgpu._arguments.sliding import sliding_window
from poolgpu._checks.limits import check_axis_count
from poolgpu._checks.operands import check_filled, shape_of, spatial_rank
from poolgpu._checks.padding import OddCellFirst
from poolgpu._checks.values import Names, Sizes, as_int, bad_value, check_length
from poolgpu._ops.geometry.window import Window

_NAMES = Names("kernel_shape", "strides", "pads", "dilations", "x")
_AUTO_PADS = {"NOTSET": 0, "VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": OddCellFirst}


def as_switch(name: str, value: Any) -> bool:
    """An attribute that ONNX gives as 0 or 1."""
    number = value if isinstance(value, bool) else as_int(name, value)
    if number not in (0, 1):
        raise bad_value(name, value, "must be 0 or 1")
    return bool(number)


def axis_values(
    name: str, values: Any, rank: int, least: int, default: int | None = None
) -> list[int]:
    if values is None and default is not None:
        return [default] * rank
    check_length(name, values, rank)
    return _at_least(name, values, least)


def pad_pairs(pads: Any, rank: int) -> list[tuple[int, int]]:
    if pads is None:
        return [(0, 0)] * rank
    check_length("pads", pads, 2 * rank, "each axis's begin and then each axis's end")
    cells = _at_least("pads", pads, 0)
    return [(cells[i], cells[rank + i]) for i in range(rank)]


def _at_least(name: str, values: Any, least: int) -> list[int]:
    numbers = [as_int(name, each, values) for each in values]
    if any(number < least for number in numbers):
        raise bad_value(name, values, f"must be at least {least}")
    return numbers


def onnx_window(
    x: Tensor,
    kernel_shape: Any,
    strides: Any,
    pads: Any,
    auto_pad: Any,
    dilations: Any,
    ceil_mode: Any,
) -> Window:
    shape = shape_of("x", x)
    rank = spatial_rank("x", x, shape)
    check_axis_count("x", x, rank)
    check_filled("x", x, shape[2:], "a pooled axis cannot be empty")
    kernel = axis_values("kernel_shape", kernel_shape, rank, 1)
    steps = axis_values("strides", strides, rank, 1, default=1)
    gaps = axis_values("dilations", dilations, rank, 1, default=1)
    pairs, ceil = pad_pairs(pads, rank), as_switch("ceil_mode", ceil_mode)
    rule = auto_pad.decode(errors="replace") if isinstance(auto_pad, bytes) else auto_pad
    if not isinstance(rule, str) or rule not in _AUTO_PADS:
        raise bad_value("auto_pad", auto_pad, f"expected one of {', '.join(_AUTO_PADS)}")
    if rule == "NOTSET":
        sizes = Sizes(kernel, steps, pads, gaps, ceil, _NAMES, pairs)
        return sliding_window(x, shape, rank, sizes, DEFAULTS)
    if any(begin != 0 or end != 0 for begin, end in pairs):
        raise bad_value("pads", pads, f"must be absent or all 0 with auto_pad={rule!r}")
    sizes = Sizes(kernel, steps, _AUTO_PADS[rule], gaps, False, _NAMES)
    return sliding_window(x, shape, rank, sizes, DEFAULTS)
