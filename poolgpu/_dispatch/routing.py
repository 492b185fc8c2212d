"""Chooses the engine for an op, and runs the op there.

Under `auto`, that is the one of the device's engines with the lowest estimate. Nothing is timed:
the choice follows from the op, its operand's shape and dtype, the adapter and its profile.
"""

import contextlib
import functools
import math
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._dispatch import profiler
from poolgpu._engines import registry
from poolgpu._engines.base import FEW_CELLS, Engine, Shortcut
from poolgpu._errors import DeviceError, TooLargeError, UnavailableError
from poolgpu._ops.fractional import Fractional
from poolgpu._ops.networks import MAX_TAPS
from poolgpu._ops.norms import Norm, Weighted
from poolgpu._ops.op import Op, Operands, Results
from poolgpu._ops.order import MAX, MEDIAN, OrderStatistic, WinnerScatterAdd
from poolgpu._ops.smooth import Gradient, Tangent
from poolgpu._ops.sums import Sum
from poolgpu._platform.torch_private import is_lazy_zero, is_profiling

_warned: dict[object, object] = {}


class Route(NamedTuple):
    engine: Engine
    reason: str


def run(backend: str, op: Op, operands: Operands) -> Results:
    """Runs `op` on the engine that `backend` means for it."""
    for operand in operands:
        # Engines read memory, where a lazy negation is not applied. A lazy zero has no memory.
        if operand is not None and (operand.is_neg() or is_lazy_zero(operand)):
            operands = [x.clone() if x is operand else x for x in operands]
    if backend != "auto":
        return _run_on(registry.by_name()[backend], op, operands)
    try:
        engine = route(engines_of(operands[0]), op, operands).engine
        if engine is not registry.FALLBACK:
            return _run_on(engine, op, operands)
    except (DeviceError, TooLargeError) as error:
        _warn_once(error)
    return _run_on(registry.FALLBACK, op, operands)


def _run_on(engine: Engine, op: Op, operands: Operands) -> Results:
    if not is_profiling():
        return engine.run(op, *operands)
    with profiler.on_engine(engine.name, op):
        return engine.run(op, *operands)


def first_engine(backend: str, op: Op, operands: Operands) -> Engine:
    """The forced engine, or else the first that can take `op`. Sizes may be symbolic."""
    if backend != "auto":
        return registry.by_name()[backend]
    for engine in engines_of(operands[0]):
        if engine.refusal(op, operands) is None:
            return engine
    return registry.FALLBACK


def engines_of(x: Tensor) -> tuple[Engine, ...]:
    """The engines of the tensor's device. A meta tensor stands for one on the CPU."""
    device_type = "cpu" if x.is_cpu or x.is_meta else x.device.type
    return registry.ENGINES.get(device_type) or (registry.FALLBACK,)


def route(engines: tuple[Engine, ...], op: Op, operands: Operands) -> Route:
    """Which of a device's `engines` `auto` gives `op`."""
    refusals = tuple([engine.refusal(op, operands) for engine in engines])
    return _fastest(engines, refusals, op, operands[0].shape, operands[0].dtype)


@functools.lru_cache(maxsize=512)
def _fastest(
    engines: tuple[Engine, ...],
    refusals: tuple[str | None, ...],
    op: Op,
    shape: torch.Size,
    dtype: torch.dtype,
) -> Route:
    able = [engine for engine, refusal in zip(engines, refusals, strict=True) if refusal is None]
    notes, planes = [each for each in refusals if each], tuple(shape[: -len(op.window.axes)])
    best = able[0] if able else registry.FALLBACK
    if len(able) < 2:
        return Route(best, "; ".join(notes) or "the tensor stays on its device")
    counts = [math.prod((*planes, *sizes)) for sizes in (op.window.sizes, op.window.outs)]
    if max(counts) <= FEW_CELLS or not all(counts):
        return Route(best, "the call is too small for another engine to win")

    ops, least = weighed_together(op, dtype), math.inf
    for engine in able:
        nanoseconds, note = engine.estimate(ops, planes, dtype, least)
        notes.append(note)
        if nanoseconds < least:
            best, least = engine, nanoseconds
        if least == 0:
            break
    return Route(best, "; ".join(notes))


def shortcut(op: Op, operands: Operands, is_differentiated: bool) -> tuple[Engine, Shortcut] | None:
    """The first shortcut that no later engine should beat."""
    engines = engines_of(operands[0])
    for at, engine in enumerate(engines, 1):
        found = engine.shortcut(op, operands, is_differentiated)
        if found and not _is_beaten(found, engines[at:], op, operands, is_differentiated):
            return engine, found
        if not found and engine.refusal(op, operands) is None:
            break
    return None


def _is_beaten(
    shortcut: Shortcut, others: tuple[Engine, ...], op: Op, operands: Operands, trains: bool
) -> bool:
    x, time = operands[0], shortcut.nanoseconds
    if x.numel() <= FEW_CELLS or time == 0 or op.window.placement == "indexed":
        return False
    if isinstance(op, Fractional | OrderStatistic):
        op = OrderStatistic(op.window, op.reducer, keeps_winners=trains or bool(op.numbering))
    elif trains:  # The others are asked about forward alone.
        time /= 2
    others = tuple([each for each in others if not each.refusal(op, operands)])
    with contextlib.suppress(DeviceError):
        return _is_any_faster(others, op, x.shape, x.dtype, time)
    return False


@functools.lru_cache(maxsize=512)
def _is_any_faster(
    engines: tuple[Engine, ...], op: Op, shape: torch.Size, dtype: torch.dtype, time: float
) -> bool:
    ops, planes = weighed_together(op, dtype), tuple(shape[: -len(op.window.axes)])
    return any(each.estimate(ops, planes, dtype, time).nanoseconds < time for each in engines)


def weighed_together(op: Op, dtype: torch.dtype) -> list[Op]:
    """The ops whose time decides where `op` goes, so that a backward goes where its forward went.

    A change of engine costs milliseconds on a software adapter, whose threads and torch's each spin
    on the cores that the other needs.
    """
    window = op.window
    if isinstance(op, Sum):
        return [Sum(window, op.divisor)]
    if isinstance(op, Gradient | Tangent):
        return [op.of]
    finds_winners = (
        isinstance(op, OrderStatistic) and op.keeps_winners and op.reducer.is_associative
    )
    if finds_winners or (isinstance(op, WinnerScatterAdd) and op.winners_advance):
        return [OrderStatistic(window, MAX, keeps_winners=True), WinnerScatterAdd(window)]
    if isinstance(op, WinnerScatterAdd) and window.footprint is None and window.taps <= MAX_TAPS:
        return [OrderStatistic(window, MEDIAN, keeps_winners=True)]
    if (isinstance(op, Norm) and op.is_precise) or isinstance(op, Weighted):
        norm = Norm(window, op.p)
        return [norm, Weighted(window, op.p, norm.power, norm.power, dtype, transposed=True)]
    return [op]


def _warn_once(error: Exception) -> None:
    # The text of any other failure holds sizes, and so would differ from call to call.
    cause = str(error) if isinstance(error, UnavailableError) else type(error)
    claim = object()
    if _warned.setdefault(cause, claim) is claim:  # atomic, so threads warn once between them
        warnings.warn(f"poolgpu is computing with torch ops: {error}", stacklevel=2)
