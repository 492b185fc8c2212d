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
_ops: dict[tuple, tuple[Op, list[Tensor | None]]] = {}
"""The op of each call seen, and its operands after the input and the mask, which are all None."""


def run(request: Request) -> object:
    results = request.operands[0] if request.is_done else call(request.op, *request.operands)
    for finisher in request.finishers:
        results = finisher(results)
    return results


def run_cached(
    read: Callable[[tuple, Arguments], Request], args: tuple, kwargs: Arguments
) -> object:
    """`run(read(args, kwargs))`, which skips `read` for a call like an earlier one."""
    x, mask = args[0] if args else None, kwargs.get("mask")
    if type(x) is not Tensor or not _has_fixed_sizes(x):
        return run(read(args, kwargs))
    options, mask_form = kwargs, None
    # Any other mask's values may need a check.
    if type(mask) is Tensor and mask.dtype is torch.bool and _has_fixed_sizes(mask):
        options, mask_form = {**kwargs, "mask": None}, (mask.shape, mask.device, x.device)
    spelling = _as_bytes(args[1:], options)
    key = read, x.shape, x.stride(), x.dtype, mask_form, spelling
    if known := _ops.get(key):
        return call(known[0], x, mask, *known[1])
    request = read(args, kwargs)
    first, second, *others = request.operands
    is_one_op = first is x and second is mask and not request.finishers
    is_plain = spelling and _is_plain([*_values(args[1:], options), *others])
    if is_one_op and is_plain:
        if len(_ops) >= _MOST_ENTRIES:
            _ops.clear()
        _ops[key] = request.op, others
    return run(request)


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
