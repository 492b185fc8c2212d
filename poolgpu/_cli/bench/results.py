"""The benchmark's results as `--json` stores them, and the ratios that follow from them.

Stored files must open in every later release: add keys, and never change or drop one.
"""

import math
import statistics
from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict

from poolgpu._cli.machine import Machine

FORMAT = 1
Mode = Literal["forward", "with_backward"]
MODES: dict[Mode, str] = {"forward": "forward", "with_backward": "with backward"}


class Time(TypedDict, total=False):
    """Either `seconds`, the median of `runs`, or the reason why that is `missing`."""

    seconds: float
    runs: int
    kernel_seconds: float
    """The part of poolgpu's time from submitting the shaders to their end."""
    missing: str


class Times(TypedDict):
    """Everything that was timed in turns."""

    poolgpu: Time
    baseline: NotRequired[Time]
    peers: dict[str, Time]
    least_bytes: int
    """One read of every input and one write of every result."""


class Baseline(TypedDict):
    """What poolgpu's time is set against, most often its own on a like workload."""

    name: str
    shape: list[int]


class Series(TypedDict):
    """A workload's place in the sweep."""

    op: str
    kernel_size: int


class Entry(TypedDict):
    """One workload."""

    group: str
    name: str
    call: str
    shape: list[int]
    dtype: str
    baseline: NotRequired[Baseline]
    series: NotRequired[Series]
    times: dict[Mode, Times]


class Results(Machine):
    """A whole run."""

    format: int
    copy_bytes_per_second: float
    """The bytes that a copy shader reads and writes in a second."""
    workloads: list[Entry]


def speedup(entry: Entry, mode: Mode, peer: str) -> float | None:
    """The peer's time over poolgpu's."""
    times = entry["times"].get(mode)
    return _over(times["peers"].get(peer, {}), times["poolgpu"]) if times else None


def relative_cost(entry: Entry, mode: Mode) -> float | None:
    """poolgpu's time over its baseline's, each per input cell."""
    times = entry["times"].get(mode)
    ratio = _over(times["poolgpu"], times.get("baseline", {})) if times else None
    if ratio is None:
        return None
    return ratio * math.prod(entry["baseline"]["shape"]) / math.prod(entry["shape"])


def copy_share(results: Results, times: Times) -> float | None:
    """The kernels' useful bandwidth over a copy shader's."""
    seconds = times["poolgpu"].get("kernel_seconds")
    return times["least_bytes"] / seconds / results["copy_bytes_per_second"] if seconds else None


def mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(ratios)


def groups(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for entry in entries:
        found.setdefault(entry["group"], []).append(entry)
    return found


def timed_peers(entries: Iterable[Entry], mode: Mode) -> list[str]:
    """The peers that have a time on any of `entries`."""
    times = [entry["times"][mode] for entry in entries if mode in entry["times"]]
    timed = {name for t in times for name, time in t["peers"].items() if "seconds" in time}
    return [name for name in dict.fromkeys(n for t in times for n in t["peers"]) if name in timed]


def failures(results: Results) -> list[str]:
    """The workloads on which poolgpu could not be timed, and why."""
    return [
        f"{entry['group']}/{entry['name']}, {MODES[mode]}: {time['missing']}"
        for entry in results["workloads"]
        for mode, times in entry["times"].items()
        for time in (times["poolgpu"], times.get("baseline", Time()))
        if "missing" in time
    ]


def _over(a: Time, b: Time) -> float | None:
    return a["seconds"] / b["seconds"] if "seconds" in a and "seconds" in b else None
