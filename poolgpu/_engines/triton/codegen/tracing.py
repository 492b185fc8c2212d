"""Runs a kernel's Python function on stand-ins for its arguments, which gives its source.

Arguments may nest in tuples, dicts and dataclasses. A tensor becomes a `Pointer`, and a `Given`
number a `Value`. All else is known while the kernel is traced, so another value of it makes another
kernel. Whatever follows an input's size must therefore be `Given`.
"""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton.codegen.language import Pointer
from poolgpu._engines.triton.codegen.listing import new_listing
from poolgpu._engines.triton.codegen.values import Value, spelled
from poolgpu._ops.tensors import bits_dtype, bits_of

_PARAMETER = re.compile(r"\bp(\d+)\b")
_HEAD = """import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
MIRRORED = tl.constexpr(triton.__version__.startswith("3.6."))
"""


class Given(NamedTuple):
    """A number that the kernel is given at each launch: int32, int64, float32 or float64."""

    value: float
    dtype: torch.dtype = torch.int32


class Source(NamedTuple):
    name: str
    text: str
    used: tuple[int, ...]
    """Which of the tensors and `Given` numbers are the kernel's parameters."""


class _Slot(NamedTuple):
    dtype: torch.dtype
    is_pointer: bool


def traced(function: Callable[..., None], arguments: tuple) -> tuple[Source, list[Any]]:
    """The kernel, and what to launch it with."""
    leaves: list[Any] = []
    source = _source(function, _outline(arguments, leaves))
    return source, [leaves[at] for at in source.used]


def _passed(number: Given) -> float:
    """A float goes as its bits. The interpreter would round it, and lose the sign of a zero."""
    return bits_of(*number) if number.dtype.is_floating_point else number.value


def _outline(item: Any, leaves: list[Any]) -> Any:
    """`item` as nested `(kind, *parts)`, with its tensors and numbers moved to `leaves`."""
    kind = type(item)
    if kind is Given or isinstance(item, Tensor):
        leaves.append(_passed(item) if kind is Given else item)
        return _Slot(item.dtype, kind is not Given)
    if isinstance(item, tuple):
        parts: Any = item
    elif kind is dict:
        parts = item.items()
    elif dataclasses.is_dataclass(kind):
        parts = vars(item).values()
    else:
        return item
    return kind, *[_outline(part, leaves) for part in parts]


def _filled(outline: Any, slots: list[_Slot]) -> Any:
    if type(outline) is _Slot:
        name, dtype = f"p{len(slots)}", outline.dtype
        slots.append(outline)
        if outline.is_pointer:
            return Pointer(name, dtype)
        # The interpreter heeds no annotation, and takes a small integer for an int32.
        number = Value(name, torch.int32).to(bits_dtype(dtype))
        return number.view(dtype) if dtype.is_floating_point else number
    if type(outline) is not tuple:
        return outline
    kind, parts = outline[0], [_filled(part, slots) for part in outline[1:]]
    return kind(parts) if kind in (tuple, dict) else kind(*parts)


@functools.lru_cache(maxsize=1024)
def _source(function: Callable[..., None], outline: tuple) -> Source:
    slots: list[_Slot] = []
    with new_listing() as listing:
        function(*_filled(outline, slots))
    name, body = function.__name__.lstrip("_"), listing.body()
    used = tuple(sorted({int(number) for number in _PARAMETER.findall(body)}))
    numbers = {f"p{at}": bits_dtype(slots[at].dtype) for at in used if not slots[at].is_pointer}
    parameters = [f"p{at}" for at in used]
    parameters = [f"{p}: {spelled(numbers[p])}" if p in numbers else p for p in parameters]
    # Triton would compile another kernel for a number that is 1, or a multiple of 16.
    head = f"@triton.jit(do_not_specialize={list(numbers)})\ndef {name}({', '.join(parameters)}):"
    return Source(name, "\n".join([_HEAD, *listing.functions, head, body, ""]), used)
