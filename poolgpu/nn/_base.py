"""What the modules share: each is a public function with its arguments stored."""

import inspect
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from poolgpu._arguments.footprint import on_host
from poolgpu._arguments.options import DEFAULTS, is_default
from poolgpu._checks.operands import check_tensor
from poolgpu._checks.padding import is_beyond_torch
from poolgpu._checks.values import bad_value
from poolgpu._dispatch.device_tensor import DeviceTensor
from poolgpu._errors import ArgumentError
from poolgpu._export.torchscript.source import is_scriptable, scripted_method, unscriptable
from poolgpu._platform.torch_private import is_scripting
from poolgpu._publish import docs
from poolgpu._publish.functions import Function
from poolgpu._publish.signature import binder, keyword_defaults, positional_names, public_signature

_OPTIONS = {*DEFAULTS, "padding", "dilation", "absolute"} - {"mask"}
_GIVEN = ("mask", "weight")  # The keywords that come with a call.


class Pool(torch.nn.Module):
    """`class MaxPool2d(..., function=max_pool2d)` makes a public module of that function.

    The class gets the function's docstring. Its constructor takes the function's arguments, less
    those of `forward`, unless the class spells out an `__init__` of its own.
    """

    _function: ClassVar[Function]
    _positional: ClassVar[tuple[str, ...]]  # The function's positional arguments after `input`.
    _keywords: ClassVar[tuple[tuple[str, Any], ...]]  # Its others but `_GIVEN`, with defaults.
    _options: ClassVar[tuple[str, ...]] = ()  # Those of them that are printed only if changed.
    _arguments: ClassVar[tuple[str, ...]]  # The constructor's, less the options and `mask`.
    _is_torchs: ClassVar[bool]  # Whether it is a subclass of torch's module of the same name.

    if TYPE_CHECKING:
        # The arguments are attributes too, which a type checker cannot see.
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def __init_subclass__(cls, function: Function | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function is not None:
            _publish(cls, function)

    def __init__(self, *args: Any, **keywords: Any) -> None:
        try:
            super().__init__(*(args if self._is_torchs else ()))
        except ValueError as error:
            raise ArgumentError(str(error)) from None
        for name, value in zip(self._arguments, args, strict=False):
            # torch's `AvgPool1d` splits a padding's name into a tuple of letters.
            if not self._is_torchs or isinstance(value, str):
                setattr(self, name, value)
        self._store(**keywords)

    def _store(self, **keywords: Any) -> None:
        for name, value in keywords.items():
            setattr(self, name, value)

    def _changed(self) -> list[str]:
        """The options that are not at their defaults."""
        cls = type(self)
        return [n for n in self._options if not is_default(getattr(self, n), getattr(cls, n))]

    def _shown(self, names: Iterable[str]) -> list[str]:
        return [
            f"{name}={'...' if name in ('mask', 'footprint') else repr(getattr(self, name))}"
            for name in names
        ]

    def extra_repr(self) -> str:
        own = [super().extra_repr()] if self._is_torchs else self._shown(self._arguments)
        return ", ".join(filter(None, [*own, *self._shown(self._changed())]))

    def __prepare_scriptable__(self) -> "Pool":
        if not is_scriptable(self._function.__name__):
            raise unscriptable(f"poolgpu.nn.{type(self).__name__}")
        # torch puts the result into the user's own model, so it must be this very module.
        return self


def _publish(cls: Any, function: Function) -> None:
    called, inherited = inspect.signature(function), cls.__init__
    inputs = list(inspect.signature(cls.forward).parameters)[1:]
    keywords = {name: each for name, each in keyword_defaults(called).items() if name not in _GIVEN}
    cls.__module__ = "poolgpu.nn"  # A pickle names a class by its module.
    cls._function, cls._is_torchs = staticmethod(function), hasattr(torch.nn, cls.__name__)
    cls._positional, cls._keywords = positional_names(called)[1:], tuple(keywords.items())
    for name, default in keywords.items():
        setattr(cls, name, default)  # For a module that was pickled before it had this keyword.

    if issubclass(cls, Masked):
        cls._options = tuple(name for name in keywords if name in _OPTIONS)
        # As constants, TorchScript finds them on the class too, and they may decide a return type.
        names = [*cls._positional, *keywords, *cls.__jit_unused_properties__]
        cls.__constants__ = [name for name in names if name != "footprint"]
        cls._scripted = scripted_method(function.__name__, cls._positional, list(keywords), inputs)

    if inherited is not Pool.__init__:
        signature = public_signature(inherited, without=["self"])
    else:
        without = ["input", "weight"] if issubclass(cls, Masked) else [*inputs, *_GIVEN]
        signature = public_signature(function, without).replace(return_annotation=None)
    cls._arguments = tuple(n for n in signature.parameters if n not in (*cls._options, "mask"))
    bind, positional = binder(cls.__name__, signature), positional_names(signature)

    def __init__(self: Pool, /, *args: Any, **kwargs: Any) -> None:
        arguments = bind(args, kwargs)
        inherited(self, *[arguments.pop(name) for name in positional], **arguments)

    itself = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    cls.__init__ = __init__
    __init__.__qualname__ = f"{cls.__name__}.__init__"
    __init__.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    cls.__init__.__signature__ = signature.replace(
        parameters=[itself, *signature.parameters.values()]
    )
    if function.__doc__:  # `python -OO` removes docstrings.
        doc = docs.module_doc(cls.__name__, cls.__doc__ or "", function)
        cls.__doc__ = docs.render(doc, signature.parameters, inputs)


class Masked(Pool):
    """A module with options, of which `mask` may also come with each call."""

    mask: Tensor | None

    __jit_unused_properties__ = ("_has_footprint", "_scripts_as_torch")

    def _store(self, mask: Tensor | None = None, **keywords: Any) -> None:
        if mask is not None and not isinstance(mask, DeviceTensor):
            check_tensor("mask", mask)
        # As a buffer, the mask follows the module to a device. The state dict leaves it out.
        self.register_buffer("mask", mask, persistent=False)
        if (footprint := keywords.get("footprint")) is not None:
            keywords["footprint"] = on_host(footprint)
        super()._store(**keywords)

    # With no return annotation, TorchScript infers a tensor or a pair from `return_indices`.
    def forward(self, input: Tensor, mask: Tensor | None = None):  # type: ignore[no-untyped-def]
        if not is_scripting():
            return _pool(self, input, mask)
        return self._scripted(input, mask)

    def _changed(self) -> list[str]:
        return super()._changed() + ["mask"] * (self.mask is not None)

    def _beyond_torch(self) -> list[str]:
        """The settings that torch's own op cannot take."""
        names = self._changed()
        if "padding" not in names and is_beyond_torch(getattr(self, "padding", 0)):
            names.append("padding")
        return names

    @property
    def _has_footprint(self) -> bool:
        return getattr(self, "footprint", None) is not None

    @property
    def _scripts_as_torch(self) -> bool:
        """Whether torch's function gives this module's results at every size, in ONNX too."""
        return False


class Weighted(Masked):
    """A sum or an average, which also takes a `weight` with each call."""

    def forward(
        self, input: Tensor, mask: Tensor | None = None, weight: Tensor | None = None
    ) -> Tensor:
        if not is_scripting():
            return _pool(self, input, mask, weight)
        return self._scripted(input, mask, weight)


def _pool(module: Any, input: Tensor, mask: Tensor | None, weight: Tensor | None = None) -> Any:
    """`Masked.forward` outside TorchScript. It is no method, as converted modules run it too."""
    # Asking the module for a buffer takes a microsecond.
    stored = module._buffers["mask"] if "mask" in module._buffers else module.mask  # noqa: SIM401
    if mask is not None and stored is not None:
        raise bad_value("mask", mask, "this module has a mask of its own; give only one")
    args = [getattr(module, name) for name in module._positional]
    keywords = (
        {} if stored is None and mask is None else {"mask": mask if stored is None else stored}
    )
    if weight is not None:
        keywords["weight"] = weight
    # Each keyword that is passed costs a tiny call some time.
    for name, default in module._keywords:
        if (value := getattr(module, name)) is not default:
            keywords[name] = value
    return module._function(input, *args, **keywords)
