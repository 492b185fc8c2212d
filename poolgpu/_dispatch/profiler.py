"""The events that `torch.profiler` shows. Callers come here only while the profiler is on.

A call is `poolgpu::max_pool2d`, and its backward `poolgpu::max_pool2d_backward`. Inside either,
each op that an engine runs has that name again with the engine's: `poolgpu::max_pool2d[webgpu]`.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

import torch
from torch.compiler import is_dynamo_compiling

from poolgpu._ops.op import Op, Operands, Results, unpacked
from poolgpu._platform.torch_private import is_profiling, profiler_event


class _Thread(threading.local):
    function: str | None = None
    """The name of the call that is being profiled."""


thread = _Thread()


@contextlib.contextmanager
def calling(function: str | None) -> Iterator[None]:
    """Records the event of a public call. A call that is nested in another records none."""
    if function is None or thread.function is not None:
        yield
        return
    thread.function = function
    try:
        with profiler_event(f"poolgpu::{function}"):
            yield
    finally:
        thread.function = None


def backward_of(function: str | None) -> str | None:
    return function and f"{function}_backward"


def on_engine(engine: str, op: Op) -> contextlib.AbstractContextManager:
    """Records the event of an engine's work.

    The public call's name is unknown in a compiled graph, and in the backward of a call that was
    made before the profiler started. There the event is named after the op's class.
    """
    return profiler_event(f"poolgpu::{thread.function or type(op).__name__}[{engine}]")


def shortcut(engine: str, pool: Callable[..., Results], op: Op, operands: Operands) -> Results:
    """Runs an engine's shortcut `pool`, and names the backward nodes that torch made for it."""
    with on_engine(engine, op):
        results = pool(*operands)
    node = unpacked(results)[0].grad_fn
    while node is not None and node is not operands[0].grad_fn and node.next_functions:
        _name_node(node, engine, backward_of(thread.function), op)
        node = node.next_functions[0][0]
    return results


def _name_node(node: torch.autograd.graph.Node, engine: str, function: str | None, op: Op) -> None:
    """Wraps `node` in our events by hooks, which leaves the graph as it is without a profiler."""
    events = []

    def begin(*_: object) -> None:
        if not is_dynamo_compiling() and is_profiling():
            # `calling` would leave the thread's name set if the node raised, as `end` is skipped.
            name = f"poolgpu::{function or type(op).__name__}"
            for each in name, f"{name}[{engine}]":
                events.append(profiler_event(each))
                events[-1].__enter__()

    def end(*_: object) -> None:
        while events:
            events.pop().__exit__(None, None, None)

    node.register_prehook(begin)
    node.register_hook(end)
