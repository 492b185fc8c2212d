"""Move a model's pooling modules to poolgpu and back.

Both keep each module's object, so its hooks, mode and every reference to it stay as they are.
"""

import warnings
from typing import TypeVar

import torch

from poolgpu import nn
from poolgpu._checks.values import bad_type
from poolgpu._compat import converted
from poolgpu._compat.torch_calls import pooling_calls
from poolgpu._errors import ArgumentError
from poolgpu._platform import vision
from poolgpu.nn._base import Masked

M = TypeVar("M", bound=torch.nn.Module)

_CLASSES = tuple(cls for name, cls in vars(nn).items() if not name.startswith("_"))


def _our_classes() -> dict[type, type]:
    """Our class for each of torch's, and for each of torchvision's if that has been imported."""
    found = {getattr(torch.nn, cls.__name__, None): cls for cls in _CLASSES}
    found |= {vision.find(name): getattr(nn, name) for name in vision.MODULES}
    return {theirs: ours for theirs, ours in found.items() if theirs is not None}


def _named_modules(model: object) -> list[tuple[str, torch.nn.Module]]:
    if not isinstance(model, torch.nn.Module):
        raise bad_type("model", model, f"expected a torch.nn.Module, not {type(model).__name__}")
    return [
        (f"{name or 'the model'} ({type(module).__name__})", module)
        for name, module in model.named_modules()
    ]


def _would_clash(module: torch.nn.Module, ours: type) -> bool:
    """Whether the user has set a `forward`, or an attribute that would be read as an option."""
    names = ("mask", *ours._options) if issubclass(ours, Masked) else ()
    return converted.has_own_forward(module) or any(hasattr(module, name) for name in names)


def _is_ours(module: torch.nn.Module) -> bool:
    return isinstance(module, _CLASSES) or converted.is_converted(module)


def _gaps(model: torch.nn.Module, found: bool, skipped: list[str]) -> list[str]:
    """What `convert` left to torch, each with what to do about it."""
    replaceable, bound = pooling_calls(each for each in model.modules() if not _is_ours(each))
    gaps = []
    if skipped:
        gaps.append(
            f"skipped {', '.join(skipped)}, since it changes neither a subclass nor a module with "
            "a forward of its own or an attribute named as an option. Use poolgpu.override()"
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
    """Have each of torch's pooling modules in `model` run poolgpu, in place, and return `model`.

    torchvision's `RoIAlign` and `RoIPool` count as torch's. A converted module keeps its class, and
    its results keep their memory format. It takes a `mask` and the options as poolgpu's module of
    that name does, the options as attributes. A call that only torch takes is left to it.

    It warns when it leaves a subclass alone, when a module's code calls torch's pooling functions,
    and when it finds no pooling. `override` reaches subclasses and calls of `torch.nn.functional`.

    >>> import torch
    >>> convert(torch.nn.AdaptiveAvgPool2d(1))
    AdaptiveAvgPool2d(output_size=1, converted by poolgpu)
    """
    found, skipped, our_classes = False, [], _our_classes()
    for label, module in _named_modules(model):
        ours = our_classes.get(type(module))
        if ours and not (_is_ours(module) or _would_clash(module, ours)):
            converted.attach(module)
        if _is_ours(module):
            found = True
        elif isinstance(module, tuple(our_classes)):
            skipped.append(label)
    if gaps := _gaps(model, found, skipped):
        warnings.warn(f"poolgpu.convert {'. It '.join(gaps)}", stacklevel=2)
    return model


def revert(model: M) -> M:
    """Undo `convert`, turn poolgpu's modules in `model` into torch's, and return `model`.

    It works in place. poolgpu's `RoIAlign` and `RoIPool` become torchvision's, which must have been
    imported.

    If torch lacks one of the modules or of their options, it raises and changes nothing.

    >>> import poolgpu, torch
    >>> model = revert(torch.nn.Sequential(poolgpu.nn.MaxPool2d(2)))
    >>> type(model[0])
    <class 'torch.nn.modules.pooling.MaxPool2d'>
    """
    originals = {ours: theirs for theirs, ours in _our_classes().items()}
    ours = [pair for pair in _named_modules(model) if _is_ours(pair[1])]
    for label, module in ours:
        if why := _why_it_stays(module, originals):
            raise ArgumentError(f"model: cannot revert {label}, as {why}")
    for _, module in ours:
        converted.detach(module)
        module.__class__ = originals.get(type(module), type(module))
    return model


def _why_it_stays(module: torch.nn.Module, originals: dict[type, type]) -> str | None:
    if converted.is_converted(module):
        if converted.has_own_forward(module):
            return "its forward has been wrapped or replaced since it was converted"
        module = converted.as_ours(module)
    if type(module) not in originals:
        needs_import = type(module) in (nn.RoIAlign, nn.RoIPool)
        return "torchvision is not imported" if needs_import else "torch has no such module"
    if isinstance(module, Masked) and (names := module._beyond_torch()):
        return f"torch's cannot take {', '.join(module._shown(names))}"
    size = module.output_size if isinstance(module, nn.RoIAlign | nn.RoIPool) else None
    if isinstance(size, tuple | list) and len(size) != 2:
        return f"torchvision's is 2d, and cannot take output_size={size}"
    return None
