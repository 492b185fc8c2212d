"""torch's devices, on which `bench` and `demo` keep their tensors."""

from collections.abc import Callable
from typing import TypeVar

import torch

from poolgpu._cli.errors import CommandError

T = TypeVar("T")

CPU = torch.device("cpu")


def accelerators() -> list[torch.device]:
    """Those that torch can use here. They are all of one type."""
    found = torch.accelerator.current_accelerator(check_available=True)
    if found is None:
        return []
    return [torch.device(found.type, index) for index in range(torch.accelerator.device_count())]


def chosen(text: str) -> torch.device:
    """The device that `--device` names."""
    if text == "cpu":
        return CPU
    names = [name for each in accelerators() for name in (each.type, str(each))]
    if text not in names:
        raise CommandError(
            f"--device must be one that torch {torch.__version__} has on this machine "
            f"({', '.join(dict.fromkeys(['cpu', *names]))}), got {text!r}"
        )
    return torch.device(text)


def chosen_or_counted(text: str) -> torch.device:
    """As `chosen`, but a machine with no accelerator takes `cuda`, whose kernels can be counted."""
    return torch.device(text) if text in ("cuda", "cuda:0") and not accelerators() else chosen(text)


def model(accelerator: torch.device) -> str:
    """Its maker's name for it, or its type where torch has no such name."""
    name_of = getattr(getattr(torch, accelerator.type, None), "get_device_name", None)
    return name_of(accelerator) if name_of else accelerator.type


def has_dtype(device: torch.device, dtype: torch.dtype) -> bool:
    """MPS and some of Intel's GPUs have no float64."""
    try:
        torch.ones(1, dtype=dtype, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def synchronised(function: Callable[[], T], device: torch.device) -> Callable[[], T]:
    """`function`, made to return only once the device has done the work that it queued."""

    def finished() -> T:
        result = function()
        torch.accelerator.synchronize(device)
        return result

    return function if device == CPU else finished
