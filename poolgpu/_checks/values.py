"""Turn what a caller passed into plain ints, floats and per-axis tuples, or say what is wrong."""

import math
import numbers
import operator
from collections.abc import Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, SupportsIndex, get_args

import numpy as np
import torch
from torch import SymFloat, SymInt, Tensor

from poolgpu._errors import ArgumentError, ArgumentTypeError
from poolgpu._ops.geometry.window import PaddingMode, Sizing
from poolgpu._ops.ranks import Interpolation
from poolgpu._platform.recorders import TracedSize, exporting
from poolgpu._platform.torch_private import is_tracing

if TYPE_CHECKING:
    ListLike = Sequence
else:
    ListLike = list  # TorchScript has no `Sequence`.

Argument = tuple[str, Any]
"""An argument's name, as the caller spelled it, and its value."""
GivenSizes = tuple[Argument, Argument, Argument, Argument]
"""The kernel, the stride, the padding and the dilation. A script's named tuple cannot hold them."""
Ints = SupportsIndex | Sequence[SupportsIndex]
PaddingName = Literal["same", "valid", "causal"]
Padding = SupportsIndex | PaddingName | Sequence[SupportsIndex | Sequence[SupportsIndex]]
PaddingModeName = Literal[PaddingMode, "zeros"]
"""What a caller may give as `padding_mode`, besides None."""
PADDING_NAMES, PADDING_MODES = get_args(PaddingName), get_args(PaddingModeName)
INTERPOLATIONS = get_args(Interpolation)
SEQUENCES = (tuple, list)
_CONSTANT_INTS = ("dim", "sampling_ratio", "ceil_mode", "count_include_pad", "storage_order")
"""They decide which ops a model records. A trace follows any other int that is a tensor."""


class Sizes(NamedTuple):
    """The arguments that size a window, as the caller gave them."""

    kernel: Any
    stride: Any
    padding: Any
    dilation: Any = 1
    ceil_mode: Any = False
    names: tuple[str, str, str, str] = ("kernel_size", "stride", "padding", "dilation")
    """How the caller spelled the first four, for errors."""
    pairs: list[tuple[int, int]] | None = None
    """Each axis's (begin, end), without the limits of `padding`, which then serves for errors."""
    sizing: Sizing | None = None
    """Replaces what `padding` and `ceil_mode` imply. Only ONNX can ask for "same_lower"."""

    def given(self) -> GivenSizes:
        kernel, stride, padding, dilation = self.names
        steps = (kernel, self.kernel), (stride, self.stride)
        return *steps, (padding, self.padding), (dilation, self.dilation)


def bad_value(name: str, value: Any, rule: str, is_type: bool = False) -> ArgumentError:
    is_array = isinstance(value, np.ndarray) or (isinstance(value, Tensor) and not value.is_nested)
    if is_array and value.ndim > 0:
        text = f"<{value.dtype} {type(value).__name__} of shape {tuple(value.shape)}>"
    else:
        text = repr(value)
    error = ArgumentTypeError if is_type else ArgumentError
    return error(f"{name}={text if len(text) <= 120 else text[:117] + '...'}: {rule}")


def bad_type(name: str, value: object, rule: str) -> ArgumentError:
    return bad_value(name, value, rule, is_type=True)


def refuse(name: str, value: object, rule: str, is_type: bool = False) -> NoReturn:
    """Raises `bad_value`, for the checks that TorchScript compiles."""
    raise bad_value(name, value, rule, is_type)


def shown(values: Sequence[object]) -> str:
    return str(tuple(values))


def is_given(value: Any) -> bool:
    """TorchScript takes `value is not None` to be true of anything that has the type `Any`."""
    return not isinstance(value, NoneType)


def is_sequence(value: object) -> bool:
    return isinstance(value, SEQUENCES)


def entries(value: object) -> list[Any]:
    """The entries of a list or a tuple, and otherwise `value` alone."""
    return list(value) if isinstance(value, SEQUENCES) else [value]


def as_int(name: str, value: Any, whole: object = None) -> int:
    """`value` as an int. If it is an entry of the sequence `whole`, an error shows all of that."""
    if type(value) is int or isinstance(value, (SymInt, TracedSize)):
        return value  # type: ignore[return-value]
    if not isinstance(value, bool) and getattr(value, "dtype", None) is not torch.bool:
        try:
            number = operator.index(value)
        except TypeError:
            pass
        else:
            if name in _CONSTANT_INTS:
                check_constant(name, value)
            is_traced = isinstance(value, Tensor) and is_tracing()
            return TracedSize(value.reshape(()).long()) if is_traced else number
    shown = value if whole is None else whole
    raise bad_type(name, shown, f"expected an int, not {type(value).__name__}")


def as_real(name: str, value: Any) -> float:
    """`value` as a Python number. An int stays one, so that all 64 bits survive."""
    if isinstance(value, int | float | SymInt | SymFloat):
        return value  # type: ignore[return-value]
    check_constant(name, value)
    if isinstance(value, Tensor) and value.numel() == 1 and not value.is_complex():
        return value.item()
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise bad_type(name, value, "expected a real number")


def check_constant(name: str, value: Any) -> None:
    """Refuses a tensor for a number that an exported model holds, and so could not follow."""
    if isinstance(value, Tensor) and exporting():
        rule = "is a constant in an exported or traced model. Give a Python number, not a tensor"
        raise ArgumentTypeError(f"{name}: {rule}")


def as_finite(name: str, value: Any) -> float:
    """`value` as a float that is a constant of the call."""
    if isinstance(value, bool):
        refuse(name, value, "expected a real number", is_type=True)
    number = as_real(name, value)
    if not abs(number) <= 1.7976931348623157e308:  # An int may be past the largest float.
        refuse(name, value, "must be finite")
    return float(number)


def as_value(name: str, value: Any, dtype: torch.dtype) -> float:
    """`value` as a number that `dtype` can hold."""
    number = bool(value) if isinstance(value, np.bool_) else as_real(name, value)
    if dtype.is_floating_point or dtype.is_complex:
        if number != number:
            return math.nan  # Always the same object, so that equal ops compare equal.
        if abs(number) <= torch.finfo(dtype).max or abs(number) == math.inf:
            return float(number)
    elif dtype is torch.bool:
        if number in (0, 1):
            return int(number)
    elif torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max and number == int(number):
        return int(number)
    raise bad_value(name, value, f"must be a value that {dtype} can hold")


def as_flag(name: str, value: object) -> bool:
    if value is True or value is False or isinstance(value, np.bool_):
        return bool(value)
    raise bad_type(name, value, "expected True or False")


def listed(value: Any) -> Any:
    """A range or a 1-d array as a list, since torch takes those too for some sizes."""
    if isinstance(value, range):
        return list(value)
    if not (isinstance(value, np.ndarray | Tensor) and value.ndim == 1):
        return value
    # A trace would keep the numbers that `tolist` gives.
    return list(value.unbind()) if isinstance(value, Tensor) and is_tracing() else value.tolist()


def as_choice(name: str, value: Any, choices: ListLike[str]) -> str:
    choice = value if isinstance(value, str) else ""
    if choice not in choices:
        refuse(name, value, f"expected one of {shown(choices)}", not isinstance(value, str))
    return choice


def ints_per_axis(name: str, value: Any, rank: int, least: int) -> list[int]:
    """One int of at least `least` for each of `rank` axes. A single value stands for all."""
    given = entries(value)
    if len(given) not in [1, rank]:
        refuse(name, value, f"expected one int, or one for each of {rank} pooled axes")
    sizes = [as_int(name, each, value) for each in given]
    for size in sizes:
        if size < least:
            refuse(name, value, f"must be at least {least}")
    return sizes * (rank // len(sizes))


def per_axis(name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    """`ints_per_axis` as a tuple, which is quick for a plain int."""
    if type(value) is int and value >= least:
        return (value,) * rank
    return tuple(ints_per_axis(name, value, rank, least))


def strides_or_kernel(name: str, value: Any, kernel: ListLike[int]) -> ListLike[int]:
    if not is_given(value) or len(entries(value)) == 0:
        return kernel
    return per_axis(name, value, len(kernel), 1)


def check_length(name: str, value: Any, length: int, per: str = "one value per axis") -> None:
    """Refuse anything but a sequence of exactly `length` values."""
    if not is_sequence(value):
        refuse(name, value, f"expected a sequence with {per}, {length} in all", is_type=True)
    if len(entries(value)) != length:
        refuse(name, value, f"expected {per}, {length} in all, not {len(entries(value))}")


def each_axis(name: str, value: Any, rank: int) -> list[Any]:
    """`value` for each axis, where a sequence of one value does not stand for all of them."""
    if not is_sequence(value):
        return entries(value) * rank
    check_length(name, value, rank)
    return entries(value)
