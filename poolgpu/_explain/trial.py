"""Runs a model on copies of its tensors, and then puts it back as it was."""

import collections
import contextlib
import copy
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter, UninitializedBuffer, UninitializedParameter

Copier = Callable[[Tensor], Tensor]


def copier(has_values: bool) -> Copier:
    """Copies each tensor once. Without `has_values`, a parameter's copy is a meta tensor."""
    copies: dict[int, Tensor] = {}

    def copied(x: Tensor) -> Tensor:
        if id(x) not in copies:
            copies[id(x)] = _copy(x, has_values)
        return copies[id(x)]

    return copied


def _copy(x: Any, has_values: bool) -> Tensor:
    copied: Tensor
    if isinstance(x, UninitializedBuffer):
        copied = UninitializedBuffer(x.requires_grad, x.device, x.dtype)  # type: ignore[arg-type]
    elif isinstance(x, Parameter) and (has_values or isinstance(x, UninitializedParameter)):
        copied = copy.deepcopy(x)
    elif isinstance(x, Parameter):
        copied = Parameter(torch.empty_like(x, device="meta"), x.requires_grad)
    else:
        # A copy that is no leaf takes in-place ops, whether or not `x` does.
        with torch.enable_grad():
            copied = x.detach().requires_grad_(x.requires_grad).clone()
    vars(copied).update(vars(x) if type(x) in (Tensor, Parameter) else {})
    return copied


@contextlib.contextmanager
def trial(model: Module, copied: Copier, devices: set[torch.device]) -> Iterator[None]:
    """A context in which `model` holds `copied` tensors, and whose changes to it are undone.

    That covers each module's attributes, the lists, dicts and sets among them, and the random
    generators of Python, of numpy, and of torch on the CPU and on `devices`.
    """
    with contextlib.ExitStack() as undo:
        _protect_generators(devices, undo)
        seen: set[int] = set()

        def lent(value: Any) -> Any:
            """What the model holds in place of `value`."""
            if isinstance(value, Tensor):
                return copied(value)
            if type(value) is tuple:
                return tuple(map(lent, value))
            if id(value) not in seen:
                seen.add(id(value))
                _protect(value, lent, undo)
            return value

        for module in model.modules():
            lent(module)
        if "torch._dynamo" in sys.modules:  # Otherwise nothing has been compiled.
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _protect(value: Any, lent: Callable[[Any], Any], undo: contextlib.ExitStack) -> None:
    """Puts what is `lent` into the container `value`, and has `undo` restore its contents."""
    if isinstance(value, Module):
        # A lazy module changes its class.
        undo.callback(object.__setattr__, value, "__class__", type(value))
        lent(vars(value))
        if isinstance(value, getattr(torch.jit, "ScriptModule", ())):
            # TorchScript keeps a module's tensors in C++.
            for name, x in [*value.named_parameters("", False), *value.named_buffers("", False)]:
                undo.callback(setattr, value, name, x)
                setattr(value, name, lent(x))
    elif type(value) in (dict, collections.OrderedDict, collections.defaultdict, set):
        undo.callback(_refill, value, value.update, copy.copy(value))
        if isinstance(value, dict):
            value.update({key: lent(each) for key, each in value.items()})
    elif type(value) in (list, collections.deque):
        undo.callback(_refill, value, value.extend, list(value))
        _refill(value, value.extend, [lent(each) for each in value])
    elif isinstance(value, torch.Generator):
        undo.callback(value.set_state, value.get_state())


def _refill(container: Any, add: Callable[[Any], None], contents: Any) -> None:
    container.clear()
    add(contents)


def _protect_generators(devices: set[torch.device], undo: contextlib.ExitStack) -> None:
    undo.callback(random.setstate, random.getstate())
    undo.callback(np.random.set_state, np.random.get_state())
    undo.callback(torch.set_rng_state, torch.get_rng_state())
    for device in devices:
        if device.type not in ("cpu", "meta"):
            generators = torch.get_device_module(device)
            undo.callback(generators.set_rng_state, generators.get_rng_state(device), device)
