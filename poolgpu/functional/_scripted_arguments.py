# mypy: disable-error-code="misc"
"""Reads a twin's arguments, in the Python that TorchScript compiles. See `_script.py`.

It runs only as TorchScript, where `isinstance` can tell a list or a tuple by its entries' types.
"""

from types import NoneType
from typing import Any

import torch
from torch import Tensor

from poolgpu._torch.export.guards import mask_rule, not_binary
from poolgpu._torch.export.windows import number

# ruff: noqa: SIM114 (TorchScript narrows a type only in a branch of its own)


def is_given(value: Any) -> bool:
    """TorchScript takes `value is not None` to be true of anything that has the type `Any`."""
    return not isinstance(value, NoneType)


def either(first: Any, second: Any) -> Any:
    if is_given(first) and is_given(second):
        raise RuntimeError("two spellings of one argument were given; give only one")
    return first if is_given(first) else second


def entries(value: Any) -> list[Any]:
    """The entries of a list or a tuple, each of whose lengths is a type. Else `value` alone."""
    found: list[Any] = []
    # Passing through a list keeps the optimizer from folding a constant None, on which it fails.
    found.append(value)
    value = found.pop()
    if isinstance(value, list[int]):
        for size in value:
            found.append(size)
    elif isinstance(value, list[int | None]):
        for optional in value:
            found.append(optional)
    elif isinstance(value, list[float]):
        for ratio in value:
            found.append(ratio)
    elif isinstance(value, list[list[int]]):
        for listed in value:
            found.append(listed)
    elif isinstance(value, list[tuple[int, int]]):
        for pair in value:
            found.append(pair)
    elif isinstance(value, tuple[Any]):
        found.append(value[0])
    elif isinstance(value, tuple[Any, Any]):
        for each in value:
            found.append(each)
    elif isinstance(value, tuple[Any, Any, Any]):
        for each in value:
            found.append(each)
    elif isinstance(value, tuple[Any, Any, Any, Any]):
        for each in value:
            found.append(each)
    elif isinstance(value, tuple[Any, Any, Any, Any, Any]):
        for each in value:
            found.append(each)
    elif isinstance(value, list[Tensor]):  # The type of `[]`.
        for tensor in value:
            found.append(tensor)
    elif is_given(value):
        found.append(value)
    return found


def as_int(name: str, value: Any) -> int:
    if isinstance(value, int):
        return value
    if isinstance(value, Tensor):
        return int(value)
    raise RuntimeError(f"{name}: a script takes an int, a list of ints or a tuple of up to 5")


def ints(name: str, value: Any) -> list[int]:
    return [as_int(name, each) for each in entries(value)]


def as_float(name: str, value: Any) -> float:
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        return float(value)
    if isinstance(value, bool):
        return float(value)
    if isinstance(value, Tensor):
        return float(value)
    raise RuntimeError(f"{name}: expected a real number")


def each_axis(name: str, value: Any, rank: int) -> list[Any]:
    found = entries(value)
    if len(found) not in [1, rank]:
        raise RuntimeError(f"{name}: expected one value, or one for each of {rank} pooled axes")
    return found if len(found) == rank else found * rank


def per_axis(name: str, value: Any, rank: int, least: int) -> list[int]:
    sizes = [as_int(name, each) for each in each_axis(name, value, rank)]
    if min(sizes) < least:
        raise RuntimeError(f"{name}: must be at least {least}")
    return sizes


def steps(kernel: Any, stride: Any, rank: int) -> tuple[list[int], list[int]]:
    kernels = per_axis("kernel_size", kernel, rank, 1)
    return kernels, kernels if len(entries(stride)) == 0 else per_axis("stride", stride, rank, 1)


def kept(mask: Tensor | None) -> Tensor | None:
    if mask is None:
        return None
    if mask.is_floating_point() and not mask.is_meta and bool(not_binary(mask).any()):
        raise RuntimeError("mask: " + mask_rule())
    return mask.to(torch.bool)


def as_value(name: str, value: Any, x: Tensor) -> Tensor:
    """`value` as a `number` of the dtype of `x`."""
    if isinstance(value, bool):
        return number(int(value), x)
    if isinstance(value, int):
        return number(value, x)
    real = as_float(name, value)
    if not x.is_floating_point() and real % 1 != 0:
        raise RuntimeError(f"{name}: must be a whole number, as the dtype holds no other")
    return number(real, x)
