"""Padding: how much of it each axis gets, and what its cells hold."""

from typing import Any, cast

import torch

from poolgpu._checks import values
from poolgpu._checks.values import as_choice, as_int, entries, is_sequence, refuse, shown
from poolgpu._ops.geometry.sliding import causal_padding
from poolgpu._ops.geometry.window import PaddingMode


def is_beyond_torch(value: object) -> bool:
    """Whether `value` is padding in a form that torch lacks: a name, or pairs."""
    return isinstance(value, str) or any(is_sequence(each) for each in entries(value))


def sizing_of(padding: Any, ceil_mode: bool) -> str:
    """The `Sizing` of sliding windows."""
    name = padding if isinstance(padding, str) else ""
    return "same" if name == "same" else "ceil" if ceil_mode else "floor"


def padding_pairs(name: str, padding: Any, spans: list[int]) -> list[tuple[int, int]]:
    """The cells before and after each axis, given the `spans` of its windows. "same" gets none."""
    if isinstance(padding, str):
        is_causal = as_choice(name, padding, values.PADDING_NAMES) == "causal"
        return [causal_padding(span) if is_causal else (0, 0) for span in spans]
    given, rank = entries(padding), len(spans)
    if len(given) != rank and (len(given) != 1 or is_sequence(given[0])):
        rule = f"expected one int, or an int or a (begin, end) pair for each of {rank} pooled axes"
        if len(given) == 2 * rank and not is_sequence(given[0]):
            nested = [(given[2 * i], given[2 * i + 1]) for i in range(rank)]
            rule += f". Pairs are nested, first axis first (unlike F.pad): {shown(nested)}"
        refuse(name, padding, rule)
    return [_pair(name, padding, given[i % len(given)], spans[i]) for i in range(rank)]


def _pair(name: str, padding: Any, entry: Any, span: int) -> tuple[int, int]:
    ends = entries(entry)
    if is_sequence(entry) and len(ends) != 2:
        refuse(name, padding, "a pair is (begin, end), two ints")
    begin, end = as_int(name, ends[0], padding), as_int(name, ends[-1], padding)
    if begin < 0 or end < 0:
        refuse(name, padding, "must be at least 0")
    if len(ends) == 1 and begin > 0 and begin > span // 2:
        refuse(name, padding, f"must be at most half the dilated kernel, which spans {span} cells")
    if len(ends) == 2 and (begin >= span or end >= span):
        refuse(name, padding, f"must be less than the dilated kernel, which spans {span} cells")
    return begin, end


def as_mode(mode: Any, value: Any) -> str:
    """The `PaddingMode` that `padding_mode` means, or "" for None. `value` is `padding_value`."""
    name = as_choice("padding_mode", mode, values.PADDING_MODES) if values.is_given(mode) else ""
    if name != "constant" and values.as_real("padding_value", value) != 0:
        refuse("padding_value", value, "needs padding_mode='constant'")
    return "constant" if name == "zeros" else name


def mode_and_value(mode: Any, value: Any, dtype: torch.dtype) -> tuple[PaddingMode | None, float]:
    """`as_mode`, and `padding_value` as a number that `dtype` can hold."""
    if mode is None and type(value) is int and value == 0:
        return None, 0
    if (checked := as_mode(mode, value)) != "constant":
        return cast("PaddingMode | None", checked or None), 0
    return "constant", values.as_value("padding_value", value if mode == "constant" else 0, dtype)
