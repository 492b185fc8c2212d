"""Runs a `Request`, and caches its op, since reading arguments costs more than a tiny call does."""

import marshal
from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._arguments.request import Request
from poolgpu._dispatch.call import call
from poolgpu._ops.op import Op
from poolgpu._platform.torch_private import needs_dispatcher
from poolgpu._publish.signature import Arguments

_MOST_ENTRIES = 512
_PLAIN = (int, float, bool, str, type(None))
_ops: dict[tuple, tuple[Op, tuple[Tensor | None, ...]]] = {}
"""The op of each call seen, and its operands after the input, which are all None."""


def run(request: Request) -> object:
    results = call(request.op, *request.operands)
    for finisher in request.finishers:
        results = finisher(results)
    return results


def run_cached(
    read: Callable[[tuple, Arguments], Request], args: tuple, kwargs: Arguments
) -> object:
    """`run(read(args, kwargs))`, which skips `read` for a call like an earlier one."""
    x = args[0] if args else None
    # The sizes of any other tensor may be symbolic.
    if type(x) is not Tensor or x.is_nested or x.layout is not torch.strided or needs_dispatcher(x):
        return run(read(args, kwargs))
    spelling = _as_bytes(args[1:], kwargs)
    key = read, x.shape, x.stride(), x.dtype, spelling
    if known := _ops.get(key):
        return call(known[0], x, *known[1])
    request = read(args, kwargs)
    first, others = request.operands[0], request.operands[1:]
    is_one_op = first is x and not request.finishers and all(each is None for each in others)
    if is_one_op and spelling and _is_plain(_values(args[1:], kwargs)):
        if len(_ops) >= _MOST_ENTRIES:
            _ops.clear()
        _ops[key] = request.op, others
    return run(request)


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
