"""Move a model's pooling modules to poolgpu and back.

Both change each module's class and keep the object, so its hooks, mode and every reference to it
stay as they are.
"""

import warnings
from typing import TypeVar

import torch

from poolgpu import nn
from poolgpu._errors import ArgumentError
from poolgpu._torch_calls import pooling_calls
from poolgpu.functional import _torchvision
from poolgpu.functional._arguments import bad_type
from poolgpu.nn._base import Masked

M = TypeVar("M", bound=torch.nn.Module)

_CLASSES = tuple(cls for name, cls in vars(nn).items() if not name.startswith("_"))


def _twins() -> dict[type, type]:
    """Our class for each of torch's, and for each of torchvision's if that has been imported."""
    found = {getattr(torch.nn, cls.__name__, None): cls for cls in _CLASSES}
    found |= {_torchvision.find(name): getattr(nn, name) for name in _torchvision.MODULES}
    return {theirs: ours for theirs, ours in found.items() if theirs is not None}


def _named_modules(model: object) -> list[tuple[str, torch.nn.Module]]:
    if not isinstance(model, torch.nn.Module):
        raise bad_type("model", model, f"expected a torch.nn.Module, not {type(model).__name__}")
    return [
        (f"{name or 'the model'} ({type(module).__name__})", module)
        for name, module in model.named_modules()
    ]


def _would_clash(module: torch.nn.Module, ours: type) -> bool:
    """Whether the user has set an attribute that poolgpu's class would read as an option."""
    return issubclass(ours, Masked) and any(hasattr(module, n) for n in ("mask", *ours._options))


def _gaps(model: torch.nn.Module, found: bool, skipped: list[str]) -> list[str]:
    """What `convert` left to torch, each with its cure."""
    replaceable, bound = pooling_calls(model)
    gaps = []
    if skipped:
        gaps.append(
            f"skipped {', '.join(skipped)}, since it changes neither a subclass nor a module with "
            "an attribute named as one of its options. Use poolgpu.override()"
        )
    if replaceable:
        gaps.append(
            "cannot change the calls of torch.nn.functional's or torchvision's pooling in "
            f"{', '.join(replaceable)}. Use poolgpu.override()"
        )
    if bound:
        gaps.append(
            f"cannot change the calls of torch's pooling in {', '.join(bound)}. Nor can "
            "poolgpu.override(), which reaches only names that are looked up in "
            "torch.nn.functional or torchvision at each call. Call poolgpu.functional there"
        )
    if not (gaps or found):
        gaps.append(
            "found no pooling module. If the model calls torch.nn.functional, "
            "use poolgpu.override()"
        )
    return gaps


def convert(model: M) -> M:
    """Turn each of torch's pooling modules in `model` into poolgpu's, in place, and return `model`.

    torchvision's `RoIAlign` and `RoIPool` count as torch's.

    It warns when it leaves a subclass alone, when a module's code calls torch's pooling functions,
    and when it finds no pooling. `override` reaches subclasses and calls of `torch.nn.functional`.

    A tool that looks a module up by its exact type no longer knows a converted one: Captum's
    `DeepLift` gives other attributions, and fx quantization leaves the pooling in floats. With such
    a tool, use `override` in place of this, or `revert` first.

    >>> import torch
    >>> model = convert(torch.nn.Sequential(torch.nn.MaxPool2d(2)))
    >>> type(model[0])
    <class 'poolgpu.nn.MaxPool2d'>
    """
    found, skipped, twins = False, [], _twins()
    for label, module in _named_modules(model):
        if type(module) in twins and not _would_clash(module, twins[type(module)]):
            module.__class__ = twins[type(module)]
            if isinstance(module, Masked):
                module._store()
        if isinstance(module, _CLASSES):
            found = True
        elif isinstance(module, tuple(twins)):
            skipped.append(label)
    if gaps := _gaps(model, found, skipped):
        warnings.warn(f"poolgpu.convert {'. It '.join(gaps)}", stacklevel=2)
    return model


def revert(model: M) -> M:
    """Turn poolgpu's modules in `model` back into torch's, in place, and return `model`.

    `RoIAlign` and `RoIPool` become torchvision's, which must have been imported.

    If torch lacks one of the modules or of their options, it raises and changes nothing.

    >>> import poolgpu, torch
    >>> model = revert(torch.nn.Sequential(poolgpu.nn.MaxPool2d(2)))
    >>> type(model[0])
    <class 'torch.nn.modules.pooling.MaxPool2d'>
    """
    originals = {ours: theirs for theirs, ours in _twins().items()}
    ours = [pair for pair in _named_modules(model) if isinstance(pair[1], _CLASSES)]
    for label, module in ours:
        if type(module) not in originals:
            needs_import = type(module) in (nn.RoIAlign, nn.RoIPool)
            why = "torchvision is not imported" if needs_import else "torch has no such module"
            raise ArgumentError(f"model: cannot revert {label}, as {why}")
        if isinstance(module, Masked) and (names := module._beyond_torch()):
            settings = ", ".join(module._shown(names))
            raise ArgumentError(f"model: cannot revert {label}, as torch's cannot take {settings}")
    for _, module in ours:
        if isinstance(module, Masked):
            del module.mask
            for name in module._options:
                vars(module).pop(name, None)
        module.__class__ = originals[type(module)]
    return model
