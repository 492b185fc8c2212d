"""Where every public function hands in its `Op`."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._dispatch import autocast, autograd, backend, eager, shortcuts
from poolgpu._ops.op import Op, OpCall, Operands, Results, Run
from poolgpu._ops.records import flatten


class _Diversion(threading.local):
    run: Run | None = None
    trains = False
    asked: list[OpCall] = []  # noqa: RUF012


_diversion = _Diversion()


@contextlib.contextmanager
def diverted(run: Run, trains: bool = False) -> Iterator[list[OpCall]]:
    """Sends this thread's calls straight to `run`, as `explain` and `DeviceTensor` need.

    They record no derivative. With `trains`, they still compute what a backward would use. It gives
    a list that gets each call's op as it was asked for.
    """
    before = _diversion.run, _diversion.trains, _diversion.asked
    _diversion.run, _diversion.trains, _diversion.asked = run, trains, []
    try:
        yield _diversion.asked
    finally:
        _diversion.run, _diversion.trains, _diversion.asked = before


def call(op: Op, *operands: Tensor | None, is_tried: bool = False) -> Any:
    """The result of `op`, whose arguments and operands have been checked."""
    if is_dynamo_compiling():
        from poolgpu._dispatch import in_graph  # It imports the compiler.

        return in_graph.call(backend.current(), flatten(op), *operands)
    if (run := _diversion.run) is not None:
        trains = _diversion.trains or autograd.differentiated(*operands)
        _diversion.asked.append((op, operands))
        return eager.carry_out(run, op, operands, trains)
    return eager.call(backend.current(), op, operands, is_tried)


def by_shortcut(op: Op, operands: Operands, memo: shortcuts.Memo) -> Results | None:
    """What `call` gives, if a shortcut serves. It is for an eager call on plain tensors."""
    if _diversion.run is None and backend.current() == "auto":
        x = operands[0]
        if x.itemsize > 2 or not autocast.widens(op, x):
            return shortcuts.attempt(op, operands, memo)
    return None
