# mypy: disable-error-code="misc"
"""Reads a twin's arguments, in the Python that TorchScript compiles. See `_script.py`.

It runs only as TorchScript, where `isinstance` can tell a list or a tuple by its entries' types.
"""

import math
from types import NoneType
from typing import Any

import torch
from torch import Tensor

from poolgpu._export.guards import mask_rule, not_binary
from poolgpu._export.windows import number

# ruff: noqa: SIM114 (TorchScript narrows a type only in a branch of its own)


def is_given(value: Any) -> bool:
    """TorchScript takes `value is not None` to be true of anything that has the type `Any`."""
    return not isinstance(value, NoneType)


def is_sequence(value: Any) -> bool:
    return not isinstance(value, NoneType | bool | int | float | str | Tensor)


def check_given(name: str, value: Any) -> None:
    if not is_given(value):
        raise RuntimeError(f"{name}: must not be None")


def check_tensor(name: str, x: Tensor, may_be_quantized: bool) -> None:
    if x.layout != torch.strided or x.is_nested or x.dim() > 16:
        raise RuntimeError(f"{name}: must be a dense tensor of at most 16 dimensions")
    is_float8 = x.is_floating_point() and x.element_size() == 1
    if x.is_complex() or is_float8 or (x.is_quantized and not may_be_quantized):
        raise RuntimeError(f"{name}: takes floats of 16 bits or more, integers and bool")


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
    elif is_given(value) and not isinstance(value, tuple[()]):
        found.append(value)
    return found


def check_length(name: str, value: Any, rank: int) -> None:
    """For the arguments in which a sequence of one value does not stand for all the axes."""
    if is_sequence(value) and len(entries(value)) != rank:
        raise RuntimeError(f"{name}: expected one value for each of {rank} pooled axes")


def check_plural(name: str, value: Any, rank: int) -> None:
    if is_given(value) and not is_sequence(value):
        raise RuntimeError(f"{name}: expected a sequence with one value for each pooled axis")
    check_length(name, value, rank)


def as_int(name: str, value: Any) -> int:
    if isinstance(value, int):
        return value
    if isinstance(value, Tensor):  # noqa: SIM102
        if not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool):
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


def as_finite(name: str, value: Any) -> float:
    real = as_float(name, value)
    if isinstance(value, bool) or not math.isfinite(real):
        raise RuntimeError(f"{name}: must be a finite number")
    return real


def each_axis(name: str, value: Any, rank: int) -> list[Any]:
    found = entries(value)
    if len(found) not in [1, rank]:
        raise RuntimeError(f"{name}: expected one value, or one for each of {rank} pooled axes")
    return found if len(found) == rank else found * rank


def per_axis(name: str, value: Any, rank: int, least: int) -> list[int]:
    sizes = [as_int(name, each) for each in each_axis(name, value, rank)]
    if min(sizes) < least or max(sizes) >= 1 << 31:
        raise RuntimeError(f"{name}: must be at least {least}, and below 2**31")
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


def _holds_integer(x: Tensor, value: int) -> bool:
    if x.element_size() == 8:
        return x.is_signed() or value >= 0
    count = 2 if x.dtype == torch.bool else 1 << 8 * x.element_size()
    low = -(count // 2) if x.is_signed() else 0
    return low <= value and value < low + count


def _holds_float(x: Tensor, value: float) -> bool:
    most = 3.3895313892515355e38 if x.dtype == torch.bfloat16 else 3.4028234663852886e38
    most = 65504.0 if x.dtype == torch.float16 else most
    return x.dtype == torch.float64 or abs(value) <= most or not math.isfinite(value)


def as_value(name: str, value: Any, x: Tensor) -> Tensor:
    """`value` as a `number` of the dtype of `x`."""
    real = as_float(name, value)
    if x.is_floating_point():
        if _holds_float(x, real):
            return number(real, x)
    elif real % 1 == 0 and abs(real) <= 2.0**63:
        # A float would lose the last bits of a large int.
        whole = int(value) if isinstance(value, int) else int(real)
        if isinstance(value, Tensor):
            whole = int(value)
        if _holds_integer(x, whole):
            return number(whole, x)
    raise RuntimeError(f"{name}: must be a value that the dtype can hold")
