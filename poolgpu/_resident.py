"""Tensors that stay on the adapter between calls."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu import _nested
from poolgpu._errors import ArgumentError, ArgumentTypeError
from poolgpu._ops import masks
from poolgpu._ops.backend import backend
from poolgpu._ops.call import diverted
from poolgpu._webgpu import resident
from poolgpu.shaders._problem import FORMATS

_OPERANDS = ("input", "x", "indices", "mask")


class DeviceTensor:
    """A tensor on the adapter, made by `to_device`. Every function accepts and returns one."""

    __module__ = "poolgpu"

    def __init__(self, _data: resident.Resident) -> None:
        if not isinstance(_data, resident.Resident):
            raise ArgumentTypeError("a DeviceTensor is made by poolgpu.to_device(x)")
        self._data = _data
        self._is_valid_mask = False

    @property
    def shape(self) -> torch.Size:
        return self._data.view.shape

    @property
    def dtype(self) -> torch.dtype:
        return self._data.view.dtype

    def to_torch(self) -> Tensor:
        """A copy on the CPU."""
        return self._data.download()

    def _check_as_mask(self) -> None:
        """A float mask is checked on the host. Its values never change, so once is enough."""
        if self.dtype.is_floating_point and not self._is_valid_mask:
            masks.checked(self.to_torch())
            self._is_valid_mask = True

    def __repr__(self) -> str:
        return f"DeviceTensor(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.to_torch(),)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if not (getattr(function, "__module__", None) or "").startswith("poolgpu."):
            raise ArgumentTypeError(
                f"{getattr(function, '__name__', function)} was given a DeviceTensor, but only "
                "poolgpu's functions and modules take one: call .to_torch() on it first"
            )
        arguments = _with_numbers_on_host(function, args, kwargs or {})
        for tensor in _nested.each(Tensor, arguments):
            if torch.is_grad_enabled():
                _refuse_gradient(tensor, "an argument beside a DeviceTensor")
        x = args[0] if args else arguments[1].get("input", arguments[1].get("x"))
        if isinstance(x, DeviceTensor):
            if isinstance(mask := arguments[1].get("mask"), DeviceTensor):
                mask._check_as_mask()
            with contextlib.suppress(resident.NeedsHostError):
                return _on_device(function, arguments)
        args, kwargs = _nested.mapped(DeviceTensor, DeviceTensor.to_torch, arguments)
        with backend("webgpu"):
            return _nested.mapped(Tensor, to_device, function(*args, **kwargs or {}))


def _with_numbers_on_host(
    function: Callable[..., Any], args: tuple, kwargs: dict
) -> tuple[tuple, dict]:
    """Downloads the arguments that the host reads, such as an exponent, boxes or random samples."""

    def on_host(value: Any) -> Any:
        return _nested.mapped(DeviceTensor, DeviceTensor.to_torch, value)

    operands = 2 if "unpool" in function.__name__ else 1
    return (
        (*args[:operands], *map(on_host, args[operands:])),
        {name: value if name in _OPERANDS else on_host(value) for name, value in kwargs.items()},
    )


def _on_device(function: Callable[..., Any], arguments: tuple[tuple, dict]) -> Any:
    engine = resident.ResidentEngine()
    args, kwargs = _nested.mapped(DeviceTensor, lambda tensor: engine.add(tensor._data), arguments)
    with diverted(engine.run):
        results = function(*args, **kwargs)
    return _nested.mapped(Tensor, lambda view: DeviceTensor(engine.find(view)), results)


def _refuse_gradient(tensor: Tensor, name: str) -> None:
    if tensor.requires_grad:
        raise ArgumentError(
            f"{name} has requires_grad=True, but a DeviceTensor carries no gradient: detach it, or "
            "call the functions on torch tensors"
        )


def to_device(x: Tensor) -> DeviceTensor:
    """Copies `x` to the adapter, so that a chain of calls pays for one transfer each way.

    >>> import poolgpu, torch
    >>> level = poolgpu.to_device(torch.arange(8.0).view(1, 1, 8))
    >>> for _ in range(2):
    ...     level = poolgpu.functional.max_pool1d(level, 2)
    >>> level.to_torch()
    tensor([[[3., 7.]]])
    """
    if isinstance(x, DeviceTensor):
        return x
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(f"x must be a tensor, got {type(x).__name__}")
    if (
        x.layout != torch.strided
        or x.is_nested
        or str(x.dtype).removeprefix("torch.") not in FORMATS
    ):
        raise ArgumentTypeError(
            f"x has dtype {x.dtype} and layout {x.layout}, but must be a strided tensor of "
            "float16, bfloat16, float32, float64, bool or an integer type"
        )
    if x.is_meta:
        raise ArgumentError("x is a meta tensor, but to_device needs data")
    _refuse_gradient(x, "x")
    return DeviceTensor(resident.upload(x))
