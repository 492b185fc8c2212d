"""Shows the plan for a call without running it, and the plans for the calls of a model."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel

from poolgpu._compat import converted
from poolgpu._dispatch.device_tensor import DeviceTensor
from poolgpu._engines.registry import FALLBACK
from poolgpu._errors import ArgumentError, ArgumentTypeError
from poolgpu._explain import trial
from poolgpu._explain.listener import Listener
from poolgpu._explain.plans import Explanation, ModelExplanation
from poolgpu._explain.rehearsal import rehearse
from poolgpu._platform import nested

_ABSENT: Any = object()


def _explain_model(
    model: Module, fn: Callable[..., Any], inputs: tuple[tuple, dict], is_resident: bool
) -> Explanation:
    tensors = [*nested.each(Tensor, inputs), *model.parameters()]
    has_values = not any(x.is_meta for x in tensors)
    copied = trial.copier(has_values)
    listener = Listener(model, functools.partial(rehearse, is_resident=is_resident))
    args, kwargs = nested.mapped(Tensor, copied, inputs)
    try:
        with trial.trial(model, copied, {x.device for x in tensors}), listener:
            results = fn(*args, **kwargs)
    except RuntimeError as error:
        if has_values or isinstance(error, ArgumentError) or "meta" not in str(error).lower():
            raise
        raise ArgumentError(
            f"input must hold values, since {type(model).__name__} cannot run on meta tensors"
        ) from error

    plans = [plan for _, plan in listener.calls if plan]
    shape = next((y.shape for y in nested.each(Tensor, results)), torch.Size())
    shaders = tuple(shader for plan in plans for shader in plan.shaders)
    workspace = max((plan.workspace_bytes for plan in plans), default=0)
    # The results of earlier calls may still be on the adapter.
    workspace += sum(plan._resident_bytes for plan in plans[:-1])
    engine = plans[0].backend if plans else FALLBACK.name
    return ModelExplanation(shape, engine, shaders, workspace, (), _calls=tuple(listener.calls))


def _is_one_call(module: Module) -> bool:
    """Whether `module` is just one of poolgpu's functions with its arguments stored."""
    is_ours = type(module).__module__ == "poolgpu.nn" or converted.is_converted(module)
    return is_ours and next(module.children(), None) is None


def explain(fn: Callable[..., Any], input: Any = _ABSENT, *args: Any, **kwargs: Any) -> Explanation:
    """The engine and the shaders' plan for `fn(input, *args, **kwargs)`. A meta tensor will do.

    A function or a pooling module is not run. Any other module is run once, on copies of its
    tensors, and is left as it was. Its plan has a line for each pooling call, and their plans in
    `calls`. With meta inputs nothing is computed, so the model must not read a value.

    >>> import poolgpu, torch
    >>> x = torch.empty(16, 64, 112, 112, device="meta")
    >>> poolgpu.explain(poolgpu.functional.avgpool2d, x, 2).shaders
    ('k2s2-vec4',)
    >>> model = torch.nn.Sequential(torch.nn.BatchNorm2d(64), poolgpu.nn.MaxPool2d(2))
    >>> with poolgpu.backend("torch"):
    ...     poolgpu.explain(model, x)
    1: max_pool2d 16x64x112x112 -> 16x64x56x56, backend torch
    """
    if not callable(fn):
        raise ArgumentTypeError(f"fn must be a poolgpu function or a module, got {fn!r}")
    is_resident = isinstance(input, DeviceTensor)
    args = args if input is _ABSENT else (input, *args)
    args, kwargs = nested.mapped(DeviceTensor, lambda t: t._resident.view, (args, kwargs))
    while isinstance(fn, DataParallel | DistributedDataParallel):  # They would wait for others.
        fn = fn.module
    model = getattr(fn, "__self__", None) if inspect.ismethod(fn) else fn
    if isinstance(model, Module) and not _is_one_call(model):
        return _explain_model(model, fn, (args, kwargs), is_resident)
    plan, _ = rehearse(fn, args, kwargs, args[0] if args else None, is_resident)
    if plan is not None:
        return plan
    if isinstance(model, Module):
        return _explain_model(model, fn, (args, kwargs), is_resident)
    raise ArgumentError(f"fn must be a poolgpu function or a module, but {fn!r} runs no shader")
