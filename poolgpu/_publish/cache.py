"""Runs a `Request`, and caches its op, since reading arguments costs more than a tiny call does."""

import marshal
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._arguments.request import Again, Finisher, Request
from poolgpu._dispatch.call import by_shortcut, call
from poolgpu._dispatch.shortcuts import Memo
from poolgpu._ops.op import Op
from poolgpu._platform.torch_private import needs_dispatcher
from poolgpu._publish.signature import Arguments

_MOST_ENTRIES = 512
_PLAIN = (int, float, bool, str, type(None))
Way = tuple[Op, Callable[[Tensor, Any], tuple], tuple[Finisher, ...], Memo]
"""An op, the way to its operands, its finishers and its shortcuts."""
_calls: dict[tuple, tuple[Way, ...]] = {}
"""For each call seen. All but the last way serve only by a shortcut."""


def run(request: Request) -> object:
    results = request.operands[0] if request.is_done else call(request.op, *request.operands)
    return _finished(results, request.finishers)


def _finished(results: object, finishers: tuple[Finisher, ...]) -> object:
    for finisher in finishers:
        results = finisher(results)
    return results


def run_cached(
    read: Callable[[tuple, Arguments], Request], args: tuple, kwargs: Arguments
) -> object:
    """`run(read(args, kwargs))`, which skips `read` for a call like an earlier one."""
    x = args[0] if args else None
    if type(x) is not Tensor or not _has_fixed_sizes(x):
        return run(read(args, kwargs))
    rest, options, other, form = args[1:], kwargs, None, None
    if Tensor in map(type, rest) or (kwargs and Tensor in map(type, kwargs.values())):
        rest, options, other, form = _with_other(rest, kwargs)
    spelling = _as_bytes(rest, options)
    key = read, x.shape, x.stride(), x.dtype, x.is_cpu or x.device, form, spelling
    if ways := _calls.get(key):
        for op, arrange, finishers, memo in ways:
            if (results := by_shortcut(op, operands := arrange(x, other), memo)) is not None:
                return _finished(results, finishers) if finishers else results
        return _finished(call(op, *operands, is_tried=True), finishers)
    request = read(args, kwargs)
    again = request.again or _as_given(request)
    if (
        again
        and again.x is x
        and again.other is other
        and spelling
        and _is_plain(_values(rest, options))
    ):
        if len(_calls) >= _MOST_ENTRIES:
            _calls.clear()
        last: Way = request.op, again.arrange, request.finishers, {}
        _calls[key] = ((again.unarranged, _both, (), {}), last) if again.unarranged else (last,)
    return run(request)


def _both(x: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    return x, other


def _with_other(rest: tuple, kwargs: Arguments) -> tuple[tuple, Arguments, Tensor | None, Any]:
    """The arguments with None for their first tensor, that tensor, and what a key needs of it."""
    for at, value in kwargs.items() if Tensor not in map(type, rest) else enumerate(rest):
        if type(value) is Tensor and _has_fixed_sizes(value):
            form = at, value.shape, value.dtype, value.is_cpu or value.device
            if isinstance(at, int):
                return (*rest[:at], None, *rest[at + 1 :]), kwargs, value, form
            return rest, {**kwargs, str(at): None}, value, form
    return rest, kwargs, None, None


def _as_given(request: Request) -> Again | None:
    """For an op on just the input and any bool mask. Another mask's values may need a check."""
    x, mask, *others = request.operands
    is_masked_simply = mask is None or mask.dtype is torch.bool
    if x is not None and is_masked_simply and _is_plain(others) and not request.finishers:
        return Again(x, mask, lambda x, mask: (x, mask, *others))
    return None


def _has_fixed_sizes(x: Tensor) -> bool:
    return not x.is_nested and x.layout is torch.strided and not needs_dispatcher(x)


def _as_bytes(args: tuple, kwargs: Arguments) -> bytes | None:
    """The arguments as bytes which, unlike the values, tell 1 from True and 1.0."""
    try:
        return marshal.dumps((args, kwargs), 2)
    except ValueError:
        pass  # It may be a `torch.Size`, as in a kernel of `x.shape[2:]`.
    values = _values(args, kwargs)
    return marshal.dumps((values, list(kwargs)), 2) if _is_plain(values) else None


def _values(args: tuple, kwargs: Arguments) -> list:
    return [tuple(each) if type(each) is torch.Size else each for each in (*args, *kwargs.values())]


def _is_plain(value: object, depth: int = 3) -> bool:
    if type(value) is tuple or type(value) is list:
        return depth > 0 and all(_is_plain(each, depth - 1) for each in value)
    return type(value) in _PLAIN
