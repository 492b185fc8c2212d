"""Compares two tables of knobs on one case: first their results, and then their times."""

import contextlib
import functools
import math
import statistics
from collections.abc import Hashable
from unittest import mock

from torch import Tensor

from poolgpu._cli import timing
from poolgpu._cli.bench.measuring.check import WrongResultError, verify
from poolgpu._cli.bench.measuring.floors import kernel_seconds
from poolgpu._cli.tune.probes import Case, RecordedOp, record_on_meta
from poolgpu._engines.registry import TENSOR_OPS
from poolgpu._engines.webgpu import transfer
from poolgpu._engines.webgpu.device import Buffer, Job, get_device
from poolgpu._engines.webgpu.dry_run import DryRun
from poolgpu._engines.webgpu.profile import Table
from poolgpu._engines.webgpu.runner import Runner
from poolgpu._engines.webgpu.tensors import Lowered, Tensors
from poolgpu._ops.op import unpacked
from poolgpu.shaders._planner import Plan
from poolgpu.shaders._problem import Problem

_SAMPLE_SECONDS = 0.003
"""Passes are repeated to fill this, since a GPU ends most of them sooner than a submission."""
_MOST_REPEATS = 32
_ROUNDS, _MOST_ROUNDS = 5, 25
_PRECISION = 0.015
"""Rounds go on until the ratio's standard error is below this, or far below its distance from 1."""


def using(table: Table) -> contextlib.AbstractContextManager[object]:
    """A context in which the planner has that table."""
    return mock.patch.object(get_device(), "limits", get_device().limits._replace(tuned=table))


@functools.lru_cache(maxsize=4096)
def passes(case: Case, table: Table) -> Hashable:
    """What the adapter would be sent. Tables that agree in this need no timing."""
    op, operands, _ = record_on_meta(case._replace(place=0))[case.place]
    engine = DryRun()
    with using(table):
        engine.run(op, *operands)
    return tuple(job.plan.passes for job in engine.jobs)


def ratio(case: Case, old: Table, new: Table) -> float:
    """The time of the shaders under `new` over that under `old`, without transfers."""
    wanted = case.record(TENSOR_OPS.run)
    replays = [_checked(case, wanted, table) for table in (old, new)]
    timing.wait_until_idle()
    quickest = min(replay.seconds(1) for replay in replays)
    repeats = min(math.ceil(_SAMPLE_SECONDS / quickest), _MOST_REPEATS)
    logs: list[float] = []
    while len(logs) < _ROUNDS or (len(logs) < _MOST_ROUNDS and not _is_settled(logs)):
        order = replays[:: 1 if len(logs) % 2 else -1]
        seconds = {replay: replay.seconds(repeats) for replay in order}
        logs.append(math.log(seconds[replays[1]] / seconds[replays[0]]))
    return math.exp(statistics.median(logs))


def _is_settled(logs: list[float]) -> bool:
    low, middle, high = statistics.quantiles(logs)
    return (high - low) / math.sqrt(len(logs)) < max(_PRECISION, abs(middle) / 5)


class _Replay(Runner):
    """Runs an op and keeps its operands on the device, so that its passes can run again alone."""

    def __init__(self) -> None:
        self._kept: list[tuple[Problem, Plan, dict[str, Buffer]]] = []

    def execute(self, lowered: Lowered, plan: Plan, operands: Tensors) -> list[Tensor]:
        def upload(job: Job) -> dict[str, Buffer]:
            sent = transfer.upload_operands(job, lowered, plan, operands)
            return {name: job.keep(buffer) for name, buffer in sent.items()}

        self._kept.append((lowered.problem, plan, get_device().run(upload)))
        return super().execute(lowered, plan, operands)

    def seconds(self, repeats: int) -> float:
        def again(problem: Problem, plan: Plan, buffers: dict[str, Buffer]) -> object:
            long = plan._replace(passes=plan.passes * repeats)
            return get_device().run(lambda job: transfer.record(job, problem, long, dict(buffers)))

        return kernel_seconds(lambda: [again(*kept) for kept in self._kept])


def _checked(case: Case, wanted: RecordedOp, table: Table) -> _Replay:
    replay = _Replay()
    # Without poison, a reused buffer might still hold the other table's right result.
    with using(table), mock.patch.object(get_device(), "poison", True):
        results = unpacked(replay.run(wanted.op, *wanted.operands))
    try:
        verify(results, wanted.results)
    except WrongResultError as error:
        raise WrongResultError(f"{case} differs from the tensor ops' result: {error}") from None
    return replay
