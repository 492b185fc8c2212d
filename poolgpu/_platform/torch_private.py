"""Every private part of torch that poolgpu uses. Any release of torch may drop one.

Each has a stand-in, so that its loss costs a feature or some speed, and not the import.
`python -m poolgpu info` names those that the installed torch lacks.
"""

import contextlib
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler

COSTS: dict[str, str] = {}
"""For each part's name, what it costs to be without it."""
MISSING: list[str] = []


def _find(name: str, cost: str, stand_in: Any = None) -> Any:
    COSTS[name] = cost
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        MISSING.append(name)
        return stand_in


def _has_all(cost: str, *names: str) -> bool:
    found = [_find(name, cost) for name in names]
    return all(part is not None for part in found)


LIBRARY_PATH = _find("torch._C:__file__", "no C++ kernels", "unknown")
"""A library that depends on torch's OpenMP runtime."""


# Autograd and torch.func

_SLOWER = "every call takes longer"

is_transforming = _find("torch._C:_are_functorch_transforms_active", _SLOWER, lambda: True)
"""Whether a transform of `torch.func` may be running."""

needs_dispatcher = _find("torch._C:_dispatch_isTensorSubclassLike", _SLOWER, lambda tensor: True)
"""True of fake, meta, batched and wrapped tensors, and of any tensor under a dispatch mode."""

is_lazy_zero = _find("torch:Tensor._is_zerotensor", _SLOWER, lambda tensor: not tensor.data_ptr())
"""True of the zeros without memory that some of torch's derivatives give, such as `sgn`'s."""

_SEES_FORWARD_MODE = _has_all(
    _SLOWER, "torch.autograd.forward_ad:_current_level", "torch._C:_is_fwd_grad_enabled"
)


def may_have_tangents() -> bool:
    if not _SEES_FORWARD_MODE:
        return True
    return forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()


def _no_forward_mode(enabled: bool) -> NoReturn:
    raise NotImplementedError(f"poolgpu has no forward-mode autograd on torch {torch.__version__}")


forward_mode = _find(
    "torch.autograd.forward_ad:_set_fwd_grad_enabled", "no forward-mode autograd", _no_forward_mode
)

_SEES_TRANSFORMS = _has_all(
    "no torch.func.functionalize",
    "torch._C:_functorch.get_interpreter_stack",
    "torch._C:_functorch.TransformType.Functionalize",
)


def is_functionalizing() -> bool:
    if not _SEES_TRANSFORMS:
        return False
    kinds = [level.key() for level in torch._C._functorch.get_interpreter_stack() or ()]
    return torch._C._functorch.TransformType.Functionalize in kinds


def _copied_into(x: Tensor, shape: Any) -> Tensor:
    return x.view(shape).clone()


unsafe_view = _find(
    "torch:ops.aten._unsafe_view", "unpooling and global pooling copy results", _copied_into
)
"""`x.view(shape)`, which autograd does not know to be a view."""

adaptive_average_backward = [
    _find(f"torch:ops.aten._adaptive_avg_pool{rank}d_backward", "adaptive averages train slower")
    for rank in (2, 3)
]
"""torch's kernels for two pooled axes and for three, or None."""

_SWITCHES = [
    _find(f"torch._C:{name}", "no DeviceTensor under a mode or a transform", contextlib.nullcontext)
    for name in ("_DisableTorchDispatch", "_DisableFuncTorch")
]


@contextlib.contextmanager
def plain_tensors() -> Iterator[None]:
    """A context in which new tensors have memory, even under a dispatch mode or a transform."""
    with _SWITCHES[0](), _SWITCHES[1]():
        yield


# Autocast

_SEES_KERNELS = _has_all(
    "autocast never widens the input of a pooling",
    "torch._C:_parse_dispatch_key",
    "torch._C:_dispatch_has_kernel",
    "torch._C:_dispatch_has_kernel_for_dispatch_key",
)


def has_kernel(op: str, dispatch_key: str) -> bool:
    """Whether an op such as `aten::relu` has a kernel of its own for that key."""
    if not _SEES_KERNELS:
        return False
    key = torch._C._parse_dispatch_key(dispatch_key)
    return (
        key is not None
        and torch._C._dispatch_has_kernel(op)
        and torch._C._dispatch_has_kernel_for_dispatch_key(op, key)
    )


# Compile and export

untraced = _find("torch:_disable_dynamo", "the import takes seconds longer", torch.compiler.disable)
"""`torch.compiler.disable`, which does not import the compiler until the function is called."""

is_torch_function_enabled = _find(
    "torch._C:_is_torch_function_enabled",
    "under torch.compile, a tensor subclass does not see poolgpu's functions",
    lambda: False,
)


def settle_compiler_rules() -> None:
    """Has torch.compile note which functions are torch's own. It does that once, and by name.

    This imports the compiler, so it is not looked for with the others. Without it, a first compile
    under `override` takes poolgpu's functions for torch's, and later ones refuse torch's.
    """
    with contextlib.suppress(ImportError, AttributeError):
        pkgutil.resolve_name("torch._dynamo.trace_rules:get_torch_obj_rule_map")()


def in_compiled_autograd() -> bool:
    """Whether compiled autograd is running a backward pass.

    Its module is the compiler's, so it is not looked for with the others. Without its flag, our
    backward breaks the graph.
    """
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return getattr(module, "in_compiled_autograd_region", False)


_HAS_EXPORT_FLAG = torch.__version__ < "2.13" and _has_all(
    "torch.compile runs torch's own pooling", "torch.compiler:_is_exporting_flag"
)


def is_torch_export() -> bool:
    """On torch 2.11, `torch.compiler.is_exporting()` is true under torch.compile too."""
    return torch.compiler._is_exporting_flag if _HAS_EXPORT_FLAG else torch.compiler.is_exporting()


# The profiler

_SEES_PROFILER = _has_all(
    "the profiler does not name poolgpu's calls", "torch.autograd.profiler:_is_profiler_enabled"
)


def is_profiling() -> bool:
    return _SEES_PROFILER and profiler._is_profiler_enabled


profiler_event = _find(
    "torch._C:_profiler._RecordFunctionFast",
    "calls take longer under the profiler",
    profiler.record_function,
)
"""Given a name, a context that the profiler shows."""

DispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode", "no bench --counts", object)


# TorchScript

_NO_SCRIPT = "no TorchScript"

BroadcastingList1 = _find("torch._jit_internal:BroadcastingList1", _NO_SCRIPT, list)
boolean_dispatch = _find("torch._jit_internal:boolean_dispatch", _NO_SCRIPT, lambda *_: None)
boolean_dispatched = _find("torch._jit_internal:boolean_dispatched", _NO_SCRIPT)
register_builtin = _find("torch.jit._builtins:_register_builtin", _NO_SCRIPT)
# These are public, but ordinary calls ask them, and torch is dropping TorchScript.
is_scripting = _find("torch.jit:is_scripting", _NO_SCRIPT, lambda: False)
is_tracing = _find("torch.jit:is_tracing", _NO_SCRIPT, lambda: False)
CAN_SCRIPT = all(COSTS[name] != _NO_SCRIPT for name in MISSING)
