"""Checks one workload, and times each function whose result is right."""

import statistics
import textwrap
from collections.abc import Sequence

from torch import Tensor

from poolgpu._cli.bench import check, floors
from poolgpu._cli.bench.check import Problem, Step, WrongResultError
from poolgpu._cli.bench.peers import Peer, peers
from poolgpu._cli.bench.results import MODES, Entry, Time, Times
from poolgpu._cli.bench.workloads import Workload
from poolgpu._cli.timing import Contender, race
from poolgpu._errors import ArgumentError, DeviceError

Entrant = Contender | str
"""What will be timed, or the reason why not."""


class Judge:
    """Measures workloads one after another. It checks a baseline that many share only once."""

    def __init__(self) -> None:
        self._passed: set[Workload] = set()

    def measure(self, workload: Workload) -> Entry:
        entry = Entry(
            group=workload.group,
            name=workload.name,
            call=workload.call.text,
            shape=list(workload.shape),
            dtype=str(workload.dtype).removeprefix("torch."),
            times={},
        )
        if workload.series:
            entry["series"] = {"op": workload.series[0], "kernel_size": workload.series[1]}
        baselines: Sequence[Entrant | None] = [None] * len(MODES)
        if isinstance(baseline := workload.baseline, Workload):
            entry["baseline"] = {"name": baseline.name, "shape": list(baseline.shape)}
            baselines = self._baselines(baseline)
        elif baseline:
            entry["baseline"] = {"name": baseline, "shape": entry["shape"]}
            baselines = [Contender(floors.empty_round_trip()), None]
        problems = check.problems(workload)
        wanted = check.expected(workload, problems)
        for i, mode in enumerate(list(MODES)[: len(problems)]):
            entry["times"][mode] = _times(workload, problems[i], wanted[i], baselines[i])
        if all("seconds" in times["poolgpu"] for times in entry["times"].values()):
            self._passed.add(workload)
        return entry

    def _baselines(self, workload: Workload) -> list[Entrant]:
        problems = check.problems(workload)
        steps = [problem.step(workload.call.ours) for problem in problems]
        if workload in self._passed:
            return [Contender(step) for step in steps]
        wanted = check.expected(workload, problems)
        entrants = [_ours(*pair) for pair in zip(steps, wanted, strict=True)]
        if all(isinstance(entrant, Contender) for entrant in entrants):
            self._passed.add(workload)
        return entrants


def _times(
    workload: Workload, problem: Problem, wanted: list[Tensor], baseline: Entrant | None
) -> Times:
    cells = sum(x.numel() for x in [*wanted, problem.gradient] if x is not None)
    least_bytes = sum(x.nbytes for x in problem.inputs) + cells * workload.dtype.itemsize
    step = problem.step(workload.call.ours)
    ours = _ours(step, wanted)
    if isinstance(ours, str):
        return Times(poolgpu=_time(ours), peers={}, least_bytes=least_bytes)

    kernel_samples: list[float] = []
    ours.function = lambda: kernel_samples.append(floors.kernel_seconds(step))
    others = {peer.name: _theirs(peer, wanted) for peer in peers(workload, problem)}
    race([each for each in (ours, baseline, *others.values()) if isinstance(each, Contender)])

    times = Times(
        poolgpu=_time(ours),
        peers={name: _time(other) for name, other in others.items()},
        least_bytes=least_bytes,
    )
    # The first call only sets the number of rounds, and counts only if it was the only one.
    times["poolgpu"]["kernel_seconds"] = statistics.median(kernel_samples[1:] or kernel_samples)
    if baseline is not None:
        times["baseline"] = _time(baseline)
    return times


def _ours(step: Step, wanted: list[Tensor]) -> Entrant:
    try:
        # Check the second call too: like every timed one, it gets buffers that hold old data.
        step()
        check.verify(step(), wanted)
    except (WrongResultError, ArgumentError, DeviceError) as error:
        return _reason(error)
    return Contender(step)


def _theirs(peer: Peer, wanted: list[Tensor]) -> Entrant:
    try:
        step = peer.prepare()
        check.verify(step(), wanted, peer=True)
    except Exception as error:  # Each library has its own exceptions, and none may end the run.
        return _reason(error)
    return Contender(step, peer.spins)


def _reason(error: Exception) -> str:
    text = textwrap.shorten(str(error), 400) or type(error).__name__
    return f"wrong result: {text}" if isinstance(error, WrongResultError) else text


def _time(entrant: Entrant) -> Time:
    if isinstance(entrant, str):
        return Time(missing=entrant)
    return Time(seconds=entrant.seconds, runs=len(entrant.samples))
