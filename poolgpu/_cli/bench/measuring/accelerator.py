"""What is measured on an accelerator besides times: its copy rate, and a call's kernels and memory.

The profiler can leave every later launch slower, so `add_usage` comes after all timing.
"""

import contextlib
import os
import warnings
from collections.abc import Iterator
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile, supported_activities

import poolgpu
from poolgpu._cli import devices
from poolgpu._cli.bench.columns import COLUMNS
from poolgpu._cli.bench.measuring import check
from poolgpu._cli.bench.peers.table import COMPILED, peers
from poolgpu._cli.bench.results import Entry, Time, Times, ours
from poolgpu._cli.bench.workloads import inputs
from poolgpu._cli.bench.workloads.workload import Problem, Workload
from poolgpu._cli.timing import Contender, race

_COPIES = 10
"""So many are queued at once, which hides the time to launch one and to wait for it."""


def copy_bandwidth(device: torch.device) -> float:
    """The bytes that torch's copy reads and writes in a second, at its best."""
    source = torch.rand(inputs.LEAST_BYTES, device=device)  # Four times the least input.
    target = torch.empty_like(source)
    copies = devices.synchronised(lambda: [target.copy_(source) for _ in range(_COPIES)], device)
    race([contender := Contender(copies)], fewest=3)
    return 2 * _COPIES * source.nbytes / min(contender.samples)


def add_usage(workload: Workload, entry: Entry, device: torch.device) -> None:
    """Adds the peak memory and the kernels of one more call to each time in the `entry`."""
    for mode, problem in check.placed(workload, check.problems(workload)[-1], device).items():
        for time, contender in _timed(workload, problem, entry["times"][mode]):
            # Not every device has these tools, and their failure must not cost the times.
            with contextlib.suppress(RuntimeError), contender.setting():
                time |= peak(contender, device)
            with contextlib.suppress(RuntimeError), contender.setting():
                time |= kernels(contender, device)


def _timed(workload: Workload, problem: Problem, times: Times) -> Iterator[tuple[Time, Contender]]:
    """Those who have a time, but for the peer that would have to compile again."""
    for column in COLUMNS:
        if "seconds" in (time := ours(times).get(column.key, Time())):
            setting = partial(poolgpu.backend, column.backend)
            yield time, Contender(problem.step(workload.call.ours), setting)
    for peer, ways in peers(workload, problem).items():
        if peer != COMPILED and "seconds" in (time := times["peers"].get(peer, Time())):
            yield time, Contender(ways[time["way"]]())


def peak(contender: Contender, device: torch.device) -> Time:
    """The most that one call adds to the bytes of live tensors. Empty if torch does not count."""
    torch.accelerator.reset_peak_memory_stats(device)
    before = torch.accelerator.memory_allocated(device)
    contender.function()
    added = torch.accelerator.max_memory_allocated(device) - before
    return Time(peak_bytes=added) if added > 0 else Time()


def kernels(contender: Contender, device: torch.device) -> Time:
    """The kernels, copies and fills that the profiler sees in one call. Empty if it sees none."""
    activity = getattr(ProfilerActivity, device.type.upper(), None)
    if activity is None or activity not in supported_activities():
        return Time()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Otherwise it logs each start and stop.
    with warnings.catch_warnings(action="ignore"), profile(activities=[activity]) as profiler:
        contender.function()
    count = sum(
        event.device_type.name == activity.name and not event.is_user_annotation
        for event in profiler.events()
    )
    return Time(kernels=count) if count else Time()
