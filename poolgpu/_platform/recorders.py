"""Which tool is recording a call, and what a size is under each.

A size is an int in an eager call and in a script, may be a `SymInt` under `torch.export`, and is a
tensor under `torch.jit.trace`. TorchScript leaves out a branch that it cannot compile only if that
stands under `if not is_scripting()`, which is why that test has a line of its own below.
"""

import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._platform.devices import has_float64
from poolgpu._platform.torch_private import is_scripting, is_torch_export, is_tracing


def exporting() -> bool:
    """Whether `torch.export`, `torch.jit.trace` or ONNX export, which uses them, is recording."""
    return is_torch_export() or is_tracing()


def is_for_program(_: int = 0) -> bool:
    """Whether `torch.export` is recording."""
    if not is_scripting():
        return is_torch_export()
    return False


def is_for_onnx(_: int = 0) -> bool:
    if not is_scripting():
        return torch.onnx.is_in_onnx_export()
    return False


def wants_only_shapes() -> bool:
    """Whether this is strict export's first pass, in Dynamo, which records none of our ops."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return not is_tracing() and get_proxy_mode() is None


def is_fixed(size: int) -> bool:
    """Whether code may branch on `size`. A script keeps both branches, so there it always may."""
    if not is_scripting():
        return type(size) is int
    return True


def is_symbolic(size: int) -> bool:
    """Whether `size` is a dynamic one of `torch.export`."""
    if not is_scripting():
        return isinstance(size, torch.SymInt)
    return False


def larger(a: int, b: int) -> int:
    """`max`, which does not tie a recorded model to sizes that are in the example's order."""
    if not is_scripting():
        if isinstance(a, torch.SymInt) or isinstance(b, torch.SymInt):
            return torch.sym_max(a, b)
        if not (isinstance(a, int) and isinstance(b, int)):  # They are tensors of a trace.
            return (a + b + abs(a - b)) // 2
    return max(a, b)  # torch.compile makes this `sym_max` by itself.


def smaller(a: int, b: int) -> int:
    return -larger(-a, -b)


def with_fixed_rank(x: Tensor) -> Tensor:
    """`x`, by a view that fails if a trace is given another rank. ONNX fixes the rank itself."""
    return x.permute(*range(x.dim())) if is_tracing() and not is_for_onnx() else x


def for_float64(x: Tensor) -> Tensor:
    """`x`, or a copy on the CPU if its device has no float64."""
    if not is_scripting():
        return x if has_float64(x.device) else x.cpu()
    # A script cannot ask which kind of XPU it runs on.
    return x.cpu() if x.device.type in ["mps", "xpu"] else x


def beside(x: Tensor, like: Tensor) -> Tensor:
    """`x` on the device of `like`. It records no op if that is where `x` is."""
    return x if x.device == like.device else x.to(like.device)


def constant(values: list, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.tensor`, without a trace's warning that it takes the values for constants."""
    with warnings.catch_warnings():
        if is_tracing():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)
        return torch.tensor(values, dtype=dtype, device=device)


def _traced(operation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: "TracedSize", other: Any) -> Any:
        if not isinstance(other, int):
            return operation(int(self), other)
        return TracedSize(operation(self.tensor, live(other)))

    return method


class TracedSize(int):
    """An int for the checks of arguments, with the tensor by which a trace follows that size."""

    tensor: Tensor

    def __new__(cls, tensor: Tensor) -> "TracedSize":
        size = super().__new__(cls, operator.index(tensor))
        size.tensor = tensor
        return size

    __add__ = __radd__ = _traced(operator.add)
    __mul__ = __rmul__ = _traced(operator.mul)
    __sub__ = _traced(operator.sub)
    __rsub__ = _traced(lambda size, other: other - size)


def live(size: int) -> Any:
    """`size` for a torch op: a `TracedSize` becomes its tensor, which a trace follows."""
    return size.tensor if type(size) is TracedSize else size
