"""Launches kernels, or records them: for `explain`, for counting, and to replay them quickly."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton import driver
from poolgpu._engines.triton.codegen.tracing import Source, traced
from poolgpu._ops.op import Op

Code = Callable[..., list[Tensor]]


class Launch(NamedTuple):
    source: Source
    programs: int
    warps: int
    arguments: list[Any]

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in self.arguments if isinstance(each, Tensor)]

    def run(self) -> None:
        if _thread.launches is not None:
            _thread.launches.append(self)
        else:
            device = next(each.device for each in self.arguments if isinstance(each, Tensor))
            driver.run(*self, device)


class _Thread(threading.local):
    launches: list[Launch] | None = None


_thread = _Thread()


@contextlib.contextmanager
def recording() -> Iterator[list[Launch]]:
    """Lists this thread's launches in place of running them. That needs no Triton."""
    outer, _thread.launches = _thread.launches, []
    try:
        yield _thread.launches
    finally:
        _thread.launches = outer


def is_recording() -> bool:
    return _thread.launches is not None


def launch(function: Callable[..., None], programs: int, warps: int, *arguments: Any) -> None:
    """Runs `function(*arguments)` as a kernel. `codegen/tracing.py` says what those may be."""
    source, values = traced(function, arguments)
    Launch(source, programs, warps, values).run()


def planned(code: Code) -> Code:
    """Runs `code(op, *operands)` once for each layout, on meta tensors, and replays its launches.

    So `code` may only allocate with `empty`, take views that start at a tensor's first cell, and
    launch. It returns tensors that it allocated.
    """

    @functools.lru_cache(maxsize=512)
    def plan(op: Op, signs: tuple, *layouts: tuple | None) -> Callable[..., list[Tensor]]:
        operands = [each and _stand_in(*each) for each in layouts]
        with recording() as launches:
            results = code(op, *operands)
        return _replay(operands, launches, results)

    @functools.wraps(code)
    def run(op: Op, *operands: Tensor | None) -> list[Tensor]:
        keys = [None if x is None else (_layout(x), x.data_ptr() % 16 == 0) for x in operands]
        # Two ops are equal if one pads or fills with 0, and the other with -0.
        numbers = op.window.padding_value, getattr(op, "value", 0)
        return plan(op, tuple([math.copysign(1, each) for each in numbers]), *keys)(*operands)

    return run


def _layout(x: Tensor) -> tuple:
    return x.shape, x.stride(), x.dtype


def _stand_in(layout: tuple, is_aligned: bool) -> Tensor:
    shape, strides, dtype = layout
    cells = torch.empty(2**58, dtype=dtype, device="meta")
    return cells.as_strided(shape, strides, 0 if is_aligned else 1)


def _allocated(layout: tuple, device: torch.device) -> Tensor:
    shape, strides, dtype = layout
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _replay(operands: list[Any], launches: list[Launch], results: list[Tensor]) -> Code:
    """Numbers the tensors by their storage. Each is allocated at its first use, and freed early."""
    numbers = {id(x.untyped_storage()): at for at, x in enumerate(operands) if x is not None}
    layouts: list[tuple] = [()] * len(operands)

    def number(x: Tensor) -> int:
        if (key := id(x.untyped_storage())) not in numbers:
            numbers[key] = len(layouts)
            layouts.append(_layout(x))
        return numbers[key]

    returned = [number(x) for x in results]
    steps = [
        (each, {at: number(x) for at, x in enumerate(each.arguments) if isinstance(x, Tensor)})
        for each in launches
    ]
    last_use = {
        tensor: step for step, (_, places) in enumerate(steps) for tensor in places.values()
    }

    def replay(*given: Any) -> list[Tensor]:
        tensors, device = dict(enumerate(given)), given[0].device
        for step, ((source, programs, warps, arguments), places) in enumerate(steps):
            arguments = arguments.copy()
            for at, tensor in places.items():
                if tensor not in tensors:
                    tensors[tensor] = _allocated(layouts[tensor], device)
                arguments[at] = tensors[tensor]
            Launch(source, programs, warps, arguments).run()
            for tensor in places.values():
                if last_use[tensor] == step and tensor not in returned:
                    tensors.pop(tensor, None)
        return [tensors[tensor] for tensor in returned]

    return replay
