"""Tensors that stay on the adapter between calls."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._dispatch import masks
from poolgpu._dispatch.backend import using
from poolgpu._dispatch.call import diverted
from poolgpu._engines.base import NeedsHostError, Resident
from poolgpu._engines.registry import RESIDENT
from poolgpu._errors import ArgumentError, ArgumentTypeError
from poolgpu._ops.reducer import ORDERED
from poolgpu._platform import nested

_OPERANDS = ("input", "x", "indices", "mask")


class DeviceTensor:
    """A tensor on the adapter, made by `to_device`. Every function accepts and returns one."""

    __module__ = "poolgpu"

    def __init__(self, _resident: Resident) -> None:
        if not hasattr(_resident, "download"):
            raise ArgumentTypeError("a DeviceTensor is made by poolgpu.to_device(x)")
        self._resident = _resident
        self._is_valid_mask = False

    @property
    def shape(self) -> torch.Size:
        return self._resident.view.shape

    @property
    def dtype(self) -> torch.dtype:
        return self._resident.view.dtype

    def to_torch(self) -> Tensor:
        """A copy on the CPU."""
        return self._resident.download()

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
        for tensor in nested.each(Tensor, arguments):
            if torch.is_grad_enabled():
                _refuse_gradient(tensor, "an argument beside a DeviceTensor")
        x = args[0] if args else arguments[1].get("input", arguments[1].get("x"))
        if isinstance(x, DeviceTensor):
            if isinstance(mask := arguments[1].get("mask"), DeviceTensor):
                mask._check_as_mask()
            with contextlib.suppress(NeedsHostError):
                return _on_device(function, arguments)
        args, kwargs = nested.mapped(DeviceTensor, DeviceTensor.to_torch, arguments)
        with using(RESIDENT.name):
            return nested.mapped(Tensor, to_device, function(*args, **kwargs or {}))


def _with_numbers_on_host(
    function: Callable[..., Any], args: tuple, kwargs: dict
) -> tuple[tuple, dict]:
    """Downloads the arguments that the host reads, such as an exponent, boxes or random samples."""

    def on_host(value: Any) -> Any:
        return nested.mapped(DeviceTensor, DeviceTensor.to_torch, value)

    kept = _OPERANDS[:1] if function.__name__ == "segment_pool" else _OPERANDS
    operands = 2 if "unpool" in function.__name__ else 1
    return (
        (*args[:operands], *map(on_host, args[operands:])),
        {name: value if name in kept else on_host(value) for name, value in kwargs.items()},
    )


def _on_device(function: Callable[..., Any], arguments: tuple[tuple, dict]) -> Any:
    call = RESIDENT.resident_call()
    args, kwargs = nested.mapped(DeviceTensor, lambda tensor: call.add(tensor._resident), arguments)
    with diverted(call.run):
        results = function(*args, **kwargs)
    return nested.mapped(Tensor, lambda view: DeviceTensor(call.find(view)), results)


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
    if x.layout != torch.strided or x.is_nested or x.dtype not in ORDERED:
        raise ArgumentTypeError(
            f"x has dtype {x.dtype} and layout {x.layout}, but must be a strided tensor of "
            "float16, bfloat16, float32, float64, bool or an integer type"
        )
    if x.is_meta:
        raise ArgumentError("x is a meta tensor, but to_device needs data")
    _refuse_gradient(x, "x")
    return DeviceTensor(RESIDENT.upload(x))
