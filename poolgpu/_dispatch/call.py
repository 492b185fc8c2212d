"""Where every public function hands in its `Op`."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._dispatch import autograd, backend, eager
from poolgpu._ops.op import Op, Run
from poolgpu._ops.records import flatten


class _Diversion(threading.local):
    engine: Run | None = None
    trains = False


_diversion = _Diversion()


@contextlib.contextmanager
def diverted(engine: Run, trains: bool = False) -> Iterator[None]:
    """Sends this thread's calls straight to `engine`, as `explain` and `DeviceTensor` need.

    They record no derivative. With `trains`, they still compute what a backward would use.
    """
    before = _diversion.engine, _diversion.trains
    _diversion.engine, _diversion.trains = engine, trains
    try:
        yield
    finally:
        _diversion.engine, _diversion.trains = before


def call(op: Op, *operands: Tensor | None) -> Any:
    """The result of `op`, whose arguments and operands have been checked."""
    if is_dynamo_compiling():
        from poolgpu._dispatch import in_graph  # It imports the compiler.

        return in_graph.call(backend.current(), flatten(op), *operands)
    if (engine := _diversion.engine) is not None:
        trains = _diversion.trains or autograd.differentiated(*operands)
        return eager.carry_out(engine, op, operands, trains)
    return eager.call(backend.current(), op, operands)
