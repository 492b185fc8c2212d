"""Plans launches once for many numbers of boxes, segments and cells.

Those change at every step of training, and a plan takes far longer than its launches. So a plan
has *room* for a few more, and its kernels get the true numbers at each launch.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.launch import Launch, recording

Tensors = dict[str, Tensor]


def late(name: Any) -> Any:
    """Stands in a plan for the int32 that each call gives under this name."""
    return Given(name)


def room_for(count: int) -> int:
    """At most an eighth more, and at least 2, since a dimension of 1 makes another kernel."""
    spare = (1 << max(count.bit_length() - 4, 0)) - 1
    return max(count + spare & ~spare, 2)


def replay(
    code: Callable[..., None], form: tuple, tensors: Tensors, dim: int, **numbers: int
) -> None:
    """Runs the launches of `code(tensors, *form)`, which may only allocate, take views and launch.

    `code` gets meta tensors, with room along the negative `dim`, or along their first dimension if
    they have too few.
    """
    layouts = []
    for name, x in tensors.items():
        shape = list(x.shape)
        at = max(dim, -len(shape))
        shape[at] = room_for(shape[at])
        layouts.append((name, tuple(shape), x.stride(), x.dtype))
    launches, scratch = _plan(code, form, tuple(layouts))
    given: dict[str, Any] = {**tensors, **numbers}
    for name, size, dtype in scratch:
        given[name] = torch.empty(size, dtype=dtype, device=x.device)
    for source, programs, warps, arguments in launches:
        filled = [given[each] if type(each) is str else each for each in arguments]
        Launch(source, programs, warps, filled).run()


@functools.lru_cache(maxsize=512)
def _plan(
    code: Callable[..., None], form: tuple, layouts: tuple
) -> tuple[list[Launch], list[tuple[str, int, torch.dtype]]]:
    """The launches, with a name in place of each tensor, and the tensors that `code` allocated."""
    tensors = {
        name: torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        for name, shape, strides, dtype in layouts
    }
    with recording() as launches:
        code(dict(tensors), *form)
    names = {id(x.untyped_storage()): name for name, x in tensors.items()}
    scratch: list[tuple[str, int, torch.dtype]] = []

    def name_of(x: Tensor) -> str:
        assert not x.storage_offset()
        if id(storage := x.untyped_storage()) not in names:
            names[id(storage)] = name = f"scratch{len(scratch)}"
            scratch.append((name, storage.nbytes() // x.itemsize, x.dtype))
        return names[id(storage)]

    named = [[name_of(x) if isinstance(x, Tensor) else x for x in each[-1]] for each in launches]
    return [Launch(*each[:-1], own) for each, own in zip(launches, named, strict=True)], scratch
