"""What the modules share: their public home, and the options beyond torch."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from poolgpu._resident import DeviceTensor
from poolgpu.functional._arguments import bad_value
from poolgpu.functional._operands import check_tensor
from poolgpu.functional._public import is_beyond_torch, is_default
from poolgpu.functional._script import unscriptable

C = TypeVar("C", bound=type)


def public(cls: C) -> C:
    """Pickles name a class by its module, which must outlive this package's inner layout."""
    cls.__module__ = "poolgpu.nn"
    return cls


class Masked(torch.nn.Module):
    """A module with options, of which `mask` may also come with each call.

    Each of `_options` has a default on the class, so that a module which lacks it (one converted
    from torch's, or pickled before the option existed) still runs. TorchScript reads class
    annotations, so one that it cannot parse, such as `Ints`, is left out.
    """

    _function: ClassVar[Callable[..., Any]]
    _options: ClassVar[tuple[str, ...]] = ()
    _scriptable: ClassVar[bool] = True
    mask: Tensor | None

    def _store(self, mask: Tensor | None = None, **options: Any) -> None:
        if mask is not None and not isinstance(mask, DeviceTensor):
            check_tensor("mask", mask)
        # A buffer follows the module to a device. It is no weight, so the state dict omits it.
        self.register_buffer("mask", mask, persistent=False)
        for name, value in options.items():
            setattr(self, name, value)

    def _keywords(self, mask: Tensor | None) -> dict[str, Any]:
        if mask is not None and self.mask is not None:
            raise bad_value("mask", mask, "this module has a mask of its own; give only one")
        keywords = {name: getattr(self, name) for name in self._options}
        keywords["mask"] = self.mask if mask is None else mask
        return keywords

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

    def _shown(self, names: list[str]) -> list[str]:
        return [
            f"{name}={'...' if name == 'mask' else repr(getattr(self, name))}" for name in names
        ]

    def __prepare_scriptable__(self) -> "Masked":
        # Any other result would replace this module in the user's own model.
        settings = self._shown(self._beyond_torch())
        if settings or not self._scriptable:
            raise unscriptable(f"poolgpu.nn.{type(self).__name__}({', '.join(settings)})")
        return self

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), *self._shown(self._changed())]))


class Sliding(Masked):
    """The options of every sliding window."""

    _options: ClassVar[tuple[str, ...]] = ("padding_mode", "padding_value", "exact_fit")
    padding_mode: str | None = None
    padding_value: float = 0
    exact_fit: bool = False


def refuse_scripted_mask(mask: Tensor | None) -> None:
    if mask is not None:
        raise RuntimeError("a scripted pooling module takes no mask, as torch has no op for it")
