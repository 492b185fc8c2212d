"""A call with its tensors, which prints as the code that makes it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor


class CallLike(Protocol):
    """What `check` needs of a call."""

    @property
    def name(self) -> str: ...
    @property
    def args(self) -> Sequence[Any]: ...
    @property
    def kwargs(self) -> Mapping[str, Any]: ...


class Call:
    """`poolgpu.functional.<name>(*args, **kwargs)`, where `args` has the input first."""

    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.name, self.args, self.kwargs = name, args, kwargs

    def __repr__(self) -> str:
        """An expression that needs only `import poolgpu, torch`."""
        keywords = [f"{name}={_source(value)}" for name, value in self.kwargs.items()]
        return f"poolgpu.functional.{self.name}({', '.join([*map(_source, self.args), *keywords])})"


def _source(value: Any) -> str:
    if isinstance(value, Tensor):
        return _tensor_source(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"{'-' * (math.copysign(1, value) < 0)}torch.{abs(value)}"
    return repr(value)


def _tensor_source(tensor: Tensor) -> str:
    """An expression for a tensor with the same values, dtype, device and strides."""
    shape, strides = tuple(tensor.shape), tensor.stride()
    device = "" if tensor.is_cpu else f", device={str(tensor.device)!r}"
    dtype = "" if tensor.dtype == torch.bool and tensor.numel() else f", dtype={tensor.dtype}"
    dtype += device
    if tensor.numel() == 0:
        return f"torch.empty({shape}{dtype})"
    for axis in range(tensor.dim()):
        if strides[axis] == 0 and shape[axis] > 1:
            return f"{_tensor_source(tensor.narrow(axis, 0, 1))}.expand({shape})"
    values = f"torch.tensor({_source(_shortened(tensor.tolist(), tensor.dtype))}{dtype})"
    if tensor.is_contiguous():
        return values
    return f"torch.empty_strided({shape}, {strides}, dtype={tensor.dtype}{device}).copy_({values})"


def _shortened(value: Any, dtype: torch.dtype) -> Any:
    """Nested lists of numbers, with each float cut to the fewest digits that `dtype` needs."""
    if isinstance(value, list):
        return [_shortened(each, dtype) for each in value]
    if not isinstance(value, float) or not math.isfinite(value) or dtype == torch.float64:
        return value
    candidates = [float(f"{value:.{digits}g}") for digits in range(1, 10)]
    return candidates[torch.tensor(candidates, dtype=dtype).tolist().index(value)]
