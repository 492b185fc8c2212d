"""Padding: how much of it each axis gets, and what its cells hold."""

from typing import Any, get_args

import torch

from poolgpu._checks.limits import larger
from poolgpu._checks.values import (
    SEQUENCES,
    PaddingModeName,
    PaddingName,
    as_int,
    as_real,
    as_value,
    bad_type,
    bad_value,
)
from poolgpu._ops.geometry.window import PaddingMode, ceil_div

MODES, NAMES = get_args(PaddingModeName), get_args(PaddingName)


class OddCellFirst:
    """The padding `"same"` with its odd cell at the start, which only ONNX can ask for."""


def is_same(padding: Any) -> bool:
    return padding is OddCellFirst or (isinstance(padding, str) and padding == "same")


def is_beyond_torch(value: Any) -> bool:
    """Whether `value` is padding in a form that torch lacks: a name, or pairs."""
    return isinstance(value, str) or (
        isinstance(value, SEQUENCES) and any(isinstance(each, SEQUENCES) for each in value)
    )


def same_padding(padding: Any, size: int, span: int, stride: int) -> tuple[int, int]:
    total = larger((ceil_div(size, stride) - 1) * stride + span - size, 0)
    less, more = total // 2, total - total // 2
    return (more, less) if padding is OddCellFirst else (less, more)


def padding_entries(name: str, padding: Any, rank: int) -> Any:
    """`padding` as one entry for each axis, an int or a pair, which `begin_and_end` checks."""
    if isinstance(padding, str):
        if padding not in NAMES:
            raise bad_value(name, padding, "the named paddings are 'same', 'valid' and 'causal'")
        return (0 if padding == "valid" else padding,) * rank
    if not isinstance(padding, SEQUENCES):
        return (padding,) * rank
    if len(padding) == rank:
        return padding
    flat = not any(isinstance(entry, SEQUENCES) for entry in padding)
    if flat and len(padding) == 1:
        return (padding[0],) * rank
    rule = f"expected one int, or an int or a (begin, end) pair for each of {rank} pooled axes"
    if flat and len(padding) == 2 * rank:
        nested = tuple(zip(padding[::2], padding[1::2], strict=True))
        rule += f". Pairs are nested, first axis first (unlike F.pad): {nested}"
    raise bad_value(name, padding, rule)


def begin_and_end(name: str, padding: Any, entry: Any, span: int) -> tuple[int, int]:
    """The cells before and after an axis, from its `entry`. The dilated kernel spans `span`."""
    if isinstance(padding, str) and padding == "causal":
        return span - 1, 0
    if not isinstance(entry, SEQUENCES):
        begin = end = as_int(name, entry, padding)
        if begin > 0 and begin > span // 2:
            rule = f"must be at most half the dilated kernel, which spans {span} cells"
            raise bad_value(name, padding, rule)
    elif len(entry) == 2:
        begin, end = as_int(name, entry[0], padding), as_int(name, entry[1], padding)
        if begin >= span or end >= span:
            rule = f"must be less than the dilated kernel, which spans {span} cells"
            raise bad_value(name, padding, rule)
    else:
        raise bad_value(name, padding, "a pair is (begin, end), two ints")
    if begin < 0 or end < 0:
        raise bad_value(name, padding, "must be at least 0")
    return begin, end


def mode_and_value(mode: Any, value: Any, dtype: torch.dtype) -> tuple[PaddingMode | None, float]:
    """Checks `padding_mode`, and gives `padding_value` as a number that `dtype` can hold."""
    if mode is None and type(value) is int and value == 0:
        return None, 0
    if mode is not None and not (isinstance(mode, str) and mode in MODES):
        refusal = bad_value if isinstance(mode, str) else bad_type
        raise refusal("padding_mode", mode, f"expected None or one of {MODES}")
    if mode != "constant" and as_real("padding_value", value) != 0:
        raise bad_value("padding_value", value, "needs padding_mode='constant'")
    if mode in ("constant", "zeros"):
        return "constant", as_value("padding_value", value if mode == "constant" else 0, dtype)
    return mode, 0  # type: ignore[return-value]
