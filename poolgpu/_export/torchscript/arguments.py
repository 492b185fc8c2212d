# mypy: disable-error-code="misc"
"""TorchScript's versions of the functions through which `_checks` reads an argument.

In a script, `isinstance` tells a list or a tuple by the types of its entries.
"""

import math
from collections.abc import Callable
from types import NoneType
from typing import Any

import torch
from torch import Tensor

from poolgpu._checks import limits, operands, values
from poolgpu._export.order import integer_range
from poolgpu._export.windows import number

# ruff: noqa: C416, SIM102 (TorchScript narrows a type only in a branch of its own)


def refuse(name: str, value: Any, rule: str, is_type: bool = False) -> None:
    raise RuntimeError(f"{name}: {rule}")


def shown(sequence: Any) -> str:
    return str(sequence)


def is_sequence(value: Any) -> bool:
    return not isinstance(value, NoneType | bool | int | float | str | Tensor)


def opaque(value: Any) -> Any:
    """`value`, by way of a list. TorchScript's optimizer fails on a constant None of type `Any`."""
    held: list[Any] = []
    held.append(value)
    return held.pop()


def entries(value: Any) -> list[Any]:
    """Each length of a tuple is a type of its own, so this takes up to five entries."""
    value = opaque(value)
    if isinstance(value, list[int]):
        return [each for each in value]
    if isinstance(value, list[int | None]):
        return [each for each in value]
    if isinstance(value, list[float]):
        return [each for each in value]
    if isinstance(value, list[list[int]]):
        return [each for each in value]
    if isinstance(value, list[tuple[int, int]]):
        return [each for each in value]
    if isinstance(value, list[Tensor]):  # The type of `[]`.
        return [each for each in value]
    if isinstance(value, tuple[Any]):
        return list(value)
    if isinstance(value, tuple[Any, Any]):
        return list(value)
    if isinstance(value, tuple[Any, Any, Any]):
        return list(value)
    if isinstance(value, tuple[Any, Any, Any, Any]):
        return list(value)
    if isinstance(value, tuple[Any, Any, Any, Any, Any]):
        return list(value)
    if isinstance(value, tuple[()]):
        return []
    return [value]


def as_int(name: str, value: Any, whole: Any = None) -> int:
    if isinstance(value, int):
        return value
    if isinstance(value, Tensor):
        if not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool):
            return int(value)
    raise RuntimeError(f"{name}: a script takes an int, a list of ints or a tuple of up to 5")


def as_real(name: str, value: Any) -> float:
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        return float(value)
    if isinstance(value, bool):
        return float(value)
    if isinstance(value, Tensor):
        return float(value)
    raise RuntimeError(f"{name}: expected a real number")


def as_value(name: str, value: Any, x: Tensor) -> Tensor:
    """`value` as a `number` of the dtype of `x`."""
    real = as_real(name, value)
    if x.is_floating_point():
        largest = float(torch.full([1], math.inf, dtype=x.dtype).nan_to_num())
        if abs(real) <= largest or not math.isfinite(real):
            return number(real, x)
    elif real % 1 == 0 and abs(real) <= 2.0**63:
        # A float would lose the last bits of a large int.
        whole = int(value) if isinstance(value, int) else int(real)
        if isinstance(value, Tensor):
            whole = int(value)
        is_held = x.is_signed() or whole >= 0
        if x.element_size() < 8:
            low, high = integer_range(x)
            is_held = low <= whole and whole <= high
        if is_held:
            return number(whole, x)
    raise RuntimeError(f"{name}: must be a value that the dtype can hold")


def shape_of(name: str, x: Tensor) -> list[int]:
    if x.layout != torch.strided or x.is_nested:
        raise RuntimeError(f"{name}: must be a dense tensor")
    limits.check_rank(name, x, x.dim())
    return list(x.shape)


def check_dtype(name: str, x: Tensor, supported: list[torch.dtype]) -> None:
    if x.dtype not in supported:
        others = ", or int64" if torch.int64 in supported else ""
        others = ", integers or bool" if torch.bool in supported else others
        raise RuntimeError(f"{name}: must hold floats of 16 bits or more{others}")


def product(sizes: list[int]) -> int:
    """It stops at 2**62, which is past every limit, where an int of a script would wrap around."""
    total = 1
    for size in sizes:
        total = total * size if float(total) * size < 2.0**62 else 1 << 62
    return total


def is_past(value: int, limit: int) -> bool:
    return value >= limit


REPLACEMENTS: dict[Any, Callable[..., object]] = {
    values.refuse: refuse,
    values.shown: shown,
    values.is_sequence: is_sequence,
    values.entries: entries,
    values.as_int: as_int,
    values.as_real: as_real,
    values.per_axis: values.ints_per_axis,
    operands.shape_of: shape_of,
    operands.check_dtype: check_dtype,
    limits.product: product,
    limits.is_past: is_past,
    limits.is_always_past: is_past,
}
"""The functions of `_checks` that TorchScript cannot compile, and what it compiles instead."""
