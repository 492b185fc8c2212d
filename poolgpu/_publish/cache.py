"""Remembers which `Op` a call's arguments make, since checking them costs more than a tiny call."""

import marshal
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._dispatch.call import call, noted
from poolgpu._ops.op import Op
from poolgpu._platform.torch_private import needs_dispatcher

_MOST = 512
_PLAIN = (int, float, bool, str, type(None))
_ops: dict[tuple, tuple[Op, tuple[None, ...]]] = {}


def recalled(function: Callable[..., Any], given: tuple, kwargs: dict) -> Any:
    """`function(*given, **kwargs)`, outside any tracing."""
    if not given or type(x := given[0]) is not Tensor:
        return function(*given, **kwargs)
    args = given[1:]
    if x.is_nested or x.layout is not torch.strided or needs_dispatcher(x):
        return function(x, *args, **kwargs)  # Its sizes may be symbolic.
    key = function, x.shape, x.stride(), x.dtype, _spelling(args, kwargs)
    if known := _ops.get(key):
        return call(known[0], x, *known[1])
    with noted() as calls:
        result = function(x, *args, **kwargs)
    # A function that does anything beside its one op on `x` must run each time.
    if len(calls) == 1 and key[-1] and _is_plain(_values(args, kwargs)):
        op, (first, *others), its_result = calls[0]
        if first is x and its_result is result and all(each is None for each in others):
            if len(_ops) >= _MOST:
                _ops.clear()
            _ops[key] = op, tuple(others)
    return result


def _spelling(args: tuple, kwargs: dict) -> bytes | None:
    """The arguments as bytes which, unlike the values, tell 1 from True and 1.0."""
    try:
        return marshal.dumps((args, kwargs), 2)
    except ValueError:
        pass  # It may be a `torch.Size`, as in a kernel of `x.shape[2:]`.
    values = _values(args, kwargs)
    return marshal.dumps((values, list(kwargs)), 2) if _is_plain(values) else None


def _values(args: tuple, kwargs: dict) -> list:
    return [tuple(each) if type(each) is torch.Size else each for each in (*args, *kwargs.values())]


def _is_plain(values: Any, depth: int = 3) -> bool:
    if type(values) in (tuple, list):
        return depth > 0 and all(_is_plain(each, depth - 1) for each in values)
    return type(values) in _PLAIN
