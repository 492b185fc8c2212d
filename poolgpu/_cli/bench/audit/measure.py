"""Checks and times the audit's calls, and times those that lose a second time."""

import itertools
import sys
from collections.abc import Iterator
from functools import partial
from random import Random

import torch

import poolgpu
from poolgpu._cli.bench.audit.draw import FAMILIES, drawn
from poolgpu._cli.bench.measuring import check
from poolgpu._cli.bench.measuring.entrants import checked, timed
from poolgpu._cli.bench.reporting.figures import Row
from poolgpu._cli.bench.results import Entry, Times, ours
from poolgpu._cli.bench.workloads.workload import Problem, Workload
from poolgpu._cli.timing import Contender

CALLS = 200
ALLOWANCE = 30e-6
"""The seconds of Python that a call may take beside torch's time."""
FLOOR = 0.85
"""The least speed that does not count as a loss."""
_FIRST_ROUNDS = 2


def speed(row: Row, mode: str, allowance: float = 0) -> float | None:
    """torch's time and the `allowance`, over poolgpu's time."""
    theirs, own = row.seconds(mode, "torch"), row.seconds(mode, "auto")
    return (theirs + allowance) / own if theirs and own else None


def loses(row: Row, mode: str) -> bool:
    return (speed(row, mode, ALLOWANCE) or FLOOR) < FLOOR


def audit(seed: int, families: list[str], device: torch.device) -> Iterator[Entry]:
    """The families take turns, and each draws from a generator of its own."""
    randoms = {family: Random(f"{family} {seed}") for family in FAMILIES}
    for number, family in zip(range(1, CALLS + 1), itertools.cycle(families)):
        entry = None
        while entry is None:
            entry = _measure(drawn(family, randoms[family]), device)
        print(f"[{number}/{CALLS}] {entry['name']}", file=sys.stderr)
        yield entry


def _measure(workload: Workload, device: torch.device) -> Entry | None:
    """None if torch lacks the call."""
    call = workload.call
    assert call.theirs
    try:
        call.theirs(*[x.to(device) for x in workload.inputs()])
    except RuntimeError:
        return None
    dtype = str(workload.dtype).removeprefix("torch.")
    entry = Entry(group=workload.group, name=workload.name, call=call.text, dtype=dtype, times={})
    entry["shape"] = list(workload.shape)
    for mode, (problem, wanted) in check.on_device(workload, device).items():
        for rounds in _FIRST_ROUNDS, None:
            entry["times"][mode] = _times(workload, problem, wanted, rounds)
            if not loses(Row(entry), mode):
                break
    return entry


def _times(
    workload: Workload, problem: Problem, wanted: list[torch.Tensor], rounds: int | None
) -> Times:
    assert workload.call.theirs
    step, theirs = problem.step(workload.call.ours), problem.step(workload.call.theirs)
    own = checked(
        step,
        partial(poolgpu.backend, "auto"),
        lambda: check.verify(step(), wanted, noise=workload.call.noise),
    )
    records = timed({"auto": own, "torch": Contender(theirs)}, most=rounds)
    times = Times(peers={"torch": records.pop("torch")})
    ours(times).update(records)
    return times
