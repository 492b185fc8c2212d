"""Sends a validated call to the primitives, to a diverted backend, or to torch's op for export."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._backends import choice
from poolgpu._backends.interface import Backend
from poolgpu._dispatch import routes
from poolgpu._dispatch.export import Sizing, exporting
from poolgpu._ops.primitive import differentiated
from poolgpu._reducers import Divisor, Norm, Numbering, Pick
from poolgpu._window import Window

__all__ = ["Sizing", "differentiated", "diverted", "exporting", "norm", "select", "total", "unpool"]


class _Thread(threading.local):
    backend: Any = None


_diversion = _Thread()


@contextlib.contextmanager
def diverted(backend: Backend) -> Iterator[None]:
    """Makes this thread's calls go straight to `backend`, with no autograd and no custom op.

    It needs one more method than other backends: `check_indices(indices, size)`.
    """
    before, _diversion.backend = _diversion.backend, backend
    try:
        yield
    finally:
        _diversion.backend = before


def select(
    x: Tensor,
    window: Window,
    pick: Pick,
    *,
    mask: Tensor | None = None,
    starts: Tensor | None = None,
    numbering: Numbering | None = None,
    sizing: Sizing = "floor",
    samples: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Each window's winning value and, with a `numbering`, its index.

    Only export reads `sizing` and `samples`, the random numbers that `starts` was made from.
    """
    if is_dynamo_compiling():
        return _in_graph().select(x, window, pick, mask, starts, numbering, sizing, samples)
    if (backend := _diversion.backend) is None:
        name = choice.current()
        return routes.select(name, x, window, pick, mask, starts, numbering, sizing, samples)
    values, winners = backend.select(x, window, pick, mask, starts, numbering is not None)
    if numbering is None:
        return values, None
    return values, backend.indices(winners, window, numbering, starts)


def total(
    x: Tensor,
    window: Window,
    divisor: Divisor,
    *,
    mask: Tensor | None = None,
    sizing: Sizing = "floor",
) -> Tensor:
    """Each window's sum over its divisor."""
    if is_dynamo_compiling():
        return _in_graph().total(x, window, divisor, mask, sizing)
    if (backend := _diversion.backend) is None:
        return routes.total(choice.current(), x, window, divisor, mask, sizing)
    return backend.total(x, window, divisor, mask)


def norm(
    x: Tensor,
    window: Window,
    norm: Norm,
    *,
    mask: Tensor | None = None,
    exponent: Tensor | None = None,
    sizing: Sizing = "floor",
) -> Tensor:
    """Each window's norm. An `exponent` stands in for `norm.p`, and gets a gradient."""
    if is_dynamo_compiling():
        return _in_graph().norm(x, window, norm, mask, exponent, sizing)
    if (backend := _diversion.backend) is None:
        return routes.norm(choice.current(), x, window, norm, mask, exponent, sizing)
    return backend.norm(x, window, norm, mask, exponent, x.dtype)


def unpool(x: Tensor, indices: Tensor, size: int, channels_last: bool) -> Tensor:
    """Writes `x` at `indices` into `size` zeros, along the last dimension. The last writer wins."""
    if is_dynamo_compiling():
        return _in_graph().unpool(x, indices, size, channels_last)
    if (backend := _diversion.backend) is None:
        return routes.unpool(choice.current(), x, indices, size, channels_last)
    backend.check_indices(indices, size)
    return backend.gather(x, backend.invert(indices, size, channels_last), channels_last)


def _in_graph() -> Any:
    """Imported only under `torch.compile`, since it imports the compiler, which takes seconds."""
    from poolgpu._dispatch import in_graph

    return in_graph
