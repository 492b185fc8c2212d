"""A converted module: one of torch's exact class, whose instance has methods that run poolgpu.

Captum and torch's quantization look a module up by its type, so the class must stay. The methods
are bound to the module itself, since torch.compile follows a changed attribute only through that.
So the module is in a reference cycle, but its parents and their weights are not.
"""

import functools
import inspect
import linecache
import pkgutil
import re
from collections.abc import Callable
from types import MethodType
from typing import Any, Union

from torch import Tensor, fx
from torch.nn import Module

from poolgpu import functional, nn
from poolgpu._compat.drop_in import DROP_INS
from poolgpu._compat.formats import in_torchs_format
from poolgpu._errors import ArgumentError
from poolgpu._export.torchscript.source import SCOPE
from poolgpu._platform.torch_private import is_scripting
from poolgpu.nn._base import Masked

_NOTE = "converted by poolgpu"
_BORROWED = ("_function", "_positional", "_keywords")
"""What the `forward` of poolgpu's class reads from that class."""
_FLAGS = Masked.__jit_unused_properties__
"""The constants that a script branches on."""


def is_converted(module: Module) -> bool:
    return getattr(vars(module).get("__reduce_ex__"), "__func__", None) is _reduce_ex


def has_own_forward(module: Module) -> bool:
    """Whether the user, or a tool, has put a `forward` on this instance."""
    if (forward := vars(module).get("forward")) is None:
        return False
    return getattr(forward, "__func__", None) is not _forward(_our_class(module))


def as_ours(module: Module) -> Any:
    """A module of poolgpu's class that shares every attribute with `module`."""
    ours = _our_class(module)
    alias = ours.__new__(ours)
    alias.__dict__ = vars(module)
    return alias


def attach(module: Module) -> None:
    """Converts `module`, which is of a class that poolgpu has too."""
    ours = _our_class(module)
    if issubclass(ours, Masked):
        as_ours(module)._store(**{name: getattr(ours, name) for name in ours._options})
    theirs: Any = type(module)
    if theirs.__repr__ is not Module.__repr__:
        _note_in_repr(theirs)
    vars(module).update(_additions(module))


def detach(module: Module) -> None:
    """Removes all that torch's module lacks, from a converted module or one of poolgpu's class."""
    ours = _our_class(module)
    if issubclass(ours, Masked):
        del module.mask
    for name in (*ours._options, *(_additions(module) if is_converted(module) else ())):
        vars(module).pop(name, None)


def _our_class(module: Module) -> Any:
    """poolgpu's class for `module`. It searches the bases, since FSDP swaps in a subclass."""
    names = (cls.__name__ for cls in type(module).__mro__)
    return next(getattr(nn, name) for name in names if name in nn.__all__)  # type: ignore[attr-defined]


def _additions(module: Module) -> dict[str, Any]:
    """What makes `module` a converted one. No pickle holds these, and each copy gets its own."""
    ours = _our_class(module)
    methods: dict[str, Callable[..., Any]] = {
        "extra_repr": _extra_repr,
        "_get_name": _get_name,
        "__reduce_ex__": _reduce_ex,
        "__prepare_scriptable__": _prepare_scriptable,
        "_replicate_for_data_parallel": _replicate,
    }
    if not has_own_forward(module):
        methods["forward"] = _forward(ours)
    return {
        **{name: MethodType(method, module) for name, method in methods.items()},
        **{name: getattr(ours, name) for name in _BORROWED},
        **dict.fromkeys(_FLAGS, False),
        "_function": _function(ours),
        "__constants__": (*getattr(ours, "__constants__", ()), *_FLAGS),
        "__jit_ignored_attributes__": _BORROWED,
    }


@functools.cache
def _function(ours: Any) -> Callable[..., Any]:
    drop_in = DROP_INS[ours._function.__name__]

    def with_float_power(x: Tensor, p: Any, *args: Any, **kwargs: Any) -> Any:
        """Makes `p` a float as torch's module does, so that an integer input gives floats."""
        return drop_in(x, float(p) if type(p) is int else p, *args, **kwargs)

    return with_float_power if "norm_type" in ours._positional else drop_in


# Copies


def _reduce_ex(module: Module, protocol: int) -> tuple:
    """A copy is a blank module of torch's, which `poolgpu.convert` converts, and then its state."""
    blank = Module.__new__(type(module))
    Module.__init__(blank)
    additions = _additions(module)
    state = {key: value for key, value in module.__getstate__().items() if key not in additions}
    return pkgutil.resolve_name("poolgpu:convert"), (blank,), state


def _replicate(module: Module) -> Module:
    replica = type(module)._replicate_for_data_parallel(module)
    vars(replica).update(_additions(replica))
    return replica


# Printing


def _extra_repr(module: Module) -> str:
    alias = as_ours(module)
    return f"{type(alias).extra_repr(alias)}, {_NOTE}".removeprefix(", ")


@functools.cache
def _note_in_repr(cls: Any) -> None:
    """torchvision's classes ignore `extra_repr`, and Python takes `__repr__` from the class."""
    plain = cls.__repr__

    def __repr__(module: Module) -> str:
        return Module.__repr__(module) if is_converted(module) else plain(module)

    cls.__repr__ = __repr__


# fx and TorchScript


def _get_name(module: Module) -> str:
    """Refuses to be the root of an fx trace while it has options.

    fx traces the `forward` of the root's class, which is torch's and would ignore them. This is the
    only method that fx calls on the root's instance.
    """
    caller, alias = inspect.currentframe().f_back, as_ours(module)  # type: ignore[union-attr]
    is_root = caller and isinstance(caller.f_locals.get("self"), fx.Tracer)
    if is_root and isinstance(alias, Masked) and (names := alias._beyond_torch()):
        raise ArgumentError(
            f"root: fx would trace this {type(module).__name__} without "
            f"{', '.join(alias._shown(names))}. Put it in a torch.nn.Sequential"
        )
    return type(module)._get_name(module)


def _prepare_scriptable(module: Module) -> Module:
    alias = as_ours(module)
    if isinstance(alias, Masked):
        vars(module).update({name: getattr(alias, name) for name in _FLAGS})
    else:
        sizes = getattr(module, "output_size", None)
        vars(module)["_scripts_as_torch"] = not (isinstance(sizes, tuple | list) and None in sizes)
    return module


_DECLARATIONS = {
    "input": "Tensor",
    "indices": "Tensor",
    "rois": "Union[Tensor, list[Tensor]]",
    "mask": "Optional[Tensor] = None",
    "weight": "Optional[Tensor] = None",
    "output_size": "Optional[list[int]] = None",
}


@functools.cache
def _forward(ours: Any) -> Callable[..., Any]:
    """The `forward` of a module that runs as poolgpu's class `ours` does.

    It is generated as source text, because TorchScript compiles from source, and `forward` is the
    only method that it looks up on the instance. So the script cannot call a helper method.
    """
    name, is_masked = ours._function.__name__, issubclass(ours, Masked)
    inputs = list(inspect.signature(ours.forward).parameters)[1:]
    lines = [
        f"def forward(self, {', '.join(f'{each}: {_DECLARATIONS[each]}' for each in inputs)}):",
        "    if not is_scripting():",
        f"        return ours.forward(self, {', '.join(inputs)})",
    ]
    if is_masked:
        is_bare = " and ".join(f"{each} is None" for each in inputs[1:])
        lines.insert(2, f"        if {is_bare}: return ours.forward(self, input)")
        # The script is that of poolgpu's class, with the function as a global.
        _, *body = inspect.getsource(ours._scripted).splitlines()
        script = "\n".join(body).replace("self._function", "function")
        if name.startswith(("lp_", "avg_")):
            either = rf"\g<0> if self._scripts_as_torch else in_torchs_format(\g<0>, x, {name[-2]})"
            script = re.sub(r"function\(.*\)", either, script)
        # torch's Lp makes floats of integers.
        floats = " if input.is_floating_point() else input * 1.0" * name.startswith("lp_")
        lines += [f"    x = input{floats}", *script.splitlines()]
    else:
        names = ["rois" if each == "boxes" else each for each in ("input", *ours._positional)]
        arguments = ", ".join(each if each in inputs else f"self.{each}" for each in names)
        if "weight" in inputs:
            lines += [
                "    elif weight is not None:",
                f"        return function({arguments}, weight=weight)",
            ]
        lines += ["    elif self._scripts_as_torch:", f"        return torchs({arguments})"]
        lines += ["    else:", f"        return function({arguments})"]

    file = f"<poolgpu: the forward of a converted {ours.__name__}>"
    source = [f"{line}\n" for line in lines]
    linecache.cache[file] = 0, None, source, file
    scope: dict[str, Any] = SCOPE | {"Union": Union, "is_scripting": is_scripting, "ours": ours}
    scope |= {"in_torchs_format": in_torchs_format}
    scope |= {"function": getattr(functional, name), "torchs": DROP_INS[name]}
    exec(compile("".join(source), file, "exec"), scope)
    scope["forward"].__module__ = __name__
    return scope["forward"]
