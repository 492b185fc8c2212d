"""What the modules share: each is a public function with its arguments stored."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from poolgpu._arguments.footprint import on_host
from poolgpu._arguments.options import is_default
from poolgpu._checks.operands import check_tensor
from poolgpu._checks.padding import is_beyond_torch
from poolgpu._checks.values import bad_value
from poolgpu._dispatch.device_tensor import DeviceTensor
from poolgpu._export.torchscript.source import has_twin, scripted_method, unscriptable
from poolgpu._platform.torch_private import is_scripting
from poolgpu._publish import docs
from poolgpu._publish import signature as _signature


class Pool(torch.nn.Module):
    """`class MaxPool2d(..., function=max_pool2d)` makes a public module of that function.

    The class gets its docstring from the function's, and its constructor's options are spelled out
    and checked as a function's are.
    """

    _function: ClassVar[Callable[..., Any]]
    _options: ClassVar[tuple[str, ...]] = ()  # The constructor's `**options`, less `mask`.

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function is not None:
            _publish(cls, function)


def _publish(cls: Any, function: Callable[..., Any]) -> None:
    inherited = cls.__init__
    signature = _signature.public_signature(inherited, skip=1)
    checked = _signature.call_checker(cls.__name__, signature)

    @functools.wraps(inherited)
    def __init__(self: Pool, /, *args: Any, **kwargs: Any) -> None:
        inherited(self, *args, **checked(args, kwargs))

    __init__.__signature__ = _signature.public_signature(inherited)  # type: ignore[attr-defined]
    cls.__init__ = __init__
    cls.__module__ = "poolgpu.nn"  # Pickles name a class by its module, so it must be public.
    cls._function = staticmethod(function)

    options, defaults = _signature.options_of(inherited), _signature.keyword_defaults(signature)
    cls._options = tuple(name for name in defaults if name in options and name != "mask")
    # A module that was pickled before an option existed finds the default on its class.
    for name in cls._options:
        setattr(cls, name, defaults[name])

    called = inspect.signature(function)
    cls._positional = _signature.positional_names(called)[1:]
    cls._keywords = tuple(
        each for each in _signature.keyword_defaults(called).items() if each[0] != "mask"
    )
    if issubclass(cls, Masked):
        keywords = [name for name, _ in cls._keywords]
        # As constants, TorchScript finds them on the class too, and they may decide a return type.
        names = [*cls._positional, *keywords, *cls.__jit_unused_properties__]
        cls.__constants__ = [name for name in names if name != "footprint"]
        cls._scripted = scripted_method(function.__name__, cls._positional, keywords)
    if function.__doc__:  # `python -OO` removes docstrings.
        doc = docs.module_doc(cls.__name__, cls.__doc__ or "", function)
        inputs = list(inspect.signature(cls.forward).parameters)[1:]
        cls.__doc__ = docs.render(doc, signature.parameters, inputs)


class Masked(Pool):
    """A module with options, of which `mask` may also come with each call.

    A subclass has a constructor, which stores each of the function's arguments under its name.
    """

    # The names of the function's arguments, less `input` and `mask`.
    _positional: ClassVar[tuple[str, ...]]
    _keywords: ClassVar[tuple[tuple[str, Any], ...]]  # Each with its default.
    mask: Tensor | None

    __jit_unused_properties__ = ("_has_footprint", "_scripts_as_torch")

    if TYPE_CHECKING:
        # The options are attributes too, which a type checker cannot see.
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def _store(self, mask: Tensor | None = None, **arguments: Any) -> None:
        if mask is not None and not isinstance(mask, DeviceTensor):
            check_tensor("mask", mask)
        # As a buffer, the mask follows the module to a device. The state dict leaves it out.
        self.register_buffer("mask", mask, persistent=False)
        if (footprint := arguments.get("footprint")) is not None:
            arguments["footprint"] = on_host(footprint)
        for name, value in arguments.items():
            setattr(self, name, value)

    # With no return annotation, TorchScript infers a tensor or a pair from `return_indices`.
    def forward(self, input: Tensor, mask: Tensor | None = None):  # type: ignore[no-untyped-def]
        if not is_scripting():
            return _pool(self, input, mask)
        return self._scripted(input, mask)

    def _changed(self) -> list[str]:
        """The options that are not at their defaults."""
        cls = type(self)
        changed = [n for n in self._options if not is_default(getattr(self, n), getattr(cls, n))]
        return changed if self.mask is None else [*changed, "mask"]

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

    def _shown(self, names: list[str]) -> list[str]:
        return [
            f"{name}={'...' if name in ('mask', 'footprint') else repr(getattr(self, name))}"
            for name in names
        ]

    def __prepare_scriptable__(self) -> "Masked":
        if not has_twin(self._function.__name__):
            raise unscriptable(f"poolgpu.nn.{type(self).__name__}")
        # torch puts the result into the user's own model, so it must be this very module.
        return self

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), *self._shown(self._changed())]))


def _pool(module: Any, input: Tensor, mask: Tensor | None) -> Any:
    """`Masked.forward` outside TorchScript. It is no method, as converted modules run it too."""
    # Asking the module for a buffer takes a microsecond.
    stored = module._buffers["mask"] if "mask" in module._buffers else module.mask  # noqa: SIM401
    if mask is not None and stored is not None:
        raise bad_value("mask", mask, "this module has a mask of its own; give only one")
    args = [getattr(module, name) for name in module._positional]
    keywords = (
        {} if stored is None and mask is None else {"mask": mask if stored is None else stored}
    )
    # Each keyword that is passed costs a tiny call some time.
    for name, default in module._keywords:
        if (value := getattr(module, name)) is not default:
            keywords[name] = value
    return module._function(input, *args, **keywords)
