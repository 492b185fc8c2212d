"""The benchmark's results as `--json` stores them, and the ratios that follow from them.

Stored files must open in every later release: add keys, and never change or drop one.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NotRequired, TypedDict

from poolgpu._cli.machine import Machine
from poolgpu._cli.timing import Contender

FORMAT = 1
Mode = Literal["forward", "with_backward"]
MODES: dict[Mode, str] = {"forward": "forward", "with_backward": "with backward"}
Engine = Literal["auto", "poolgpu", "tensor_ops"]
ENGINES: dict[Engine, str] = {"auto": "auto", "poolgpu": "shaders", "tensor_ops": "tensor ops"}
"""The key of each backend's time, and its title. The oldest files have only the shaders'."""
BASELINES: dict[Engine, Literal["auto_baseline", "baseline"]] = {
    "auto": "auto_baseline",
    "poolgpu": "baseline",
}
Phase = Literal["inference", "training"]
PHASES: tuple[Phase, ...] = ("inference", "training")
Adoption = Literal["convert", "override"]
ADOPTIONS: tuple[Adoption, ...] = ("convert", "override")

TINY = "tiny"
"""The group whose times are all overhead, so that it is left out of means and worst cases."""
WITHOUT_TORCH = ("statistics", "regions")
"""The groups of calls that torch lacks, so that no one peer is a yardstick for all their rows."""
FASTER_ENGINE = "faster engine"
"""Stands for a peer: whichever of the shaders and tensor ops took less time."""
FASTEST_PEER = "fastest peer"
"""Stands for whichever peer took the least time."""
NEEDS_ADAPTER = "there is no adapter"
"""The one reason for a missing time of poolgpu's that is no failure."""


class Time(TypedDict, total=False):
    """Either `seconds`, the median of `runs`, or the reason why that is `missing`."""

    seconds: float
    runs: int
    noise: float
    """Half the interquartile range of several runs, as a share of their median."""
    kernel_seconds: float
    """The part of the shaders' time from submitting them to their end."""
    peak_bytes: int
    """The most by which one call grew the process, in the workloads that measure it."""
    way: str
    """The fastest of a peer's ways to do the job, which is the one that was timed."""
    ways: dict[str, "Time"]
    """The short trial of each way, if there are several."""
    missing: str


class Times(TypedDict):
    """Everything that was timed in turns."""

    poolgpu: Time
    """The shaders, which is the `webgpu` backend. It is empty on an accelerator."""
    auto: NotRequired[Time]
    tensor_ops: NotRequired[Time]
    baseline: NotRequired[Time]
    """What the shaders are set against."""
    auto_baseline: NotRequired[Time]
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


class ModelTimes(TypedDict):
    """A model as torch runs it, after `poolgpu.convert`, and under `poolgpu.override`."""

    plain: Time
    convert: Time
    override: Time


class ModelEntry(TypedDict):
    """One whole model, on the default backend."""

    name: str
    shape: list[int]
    times: dict[Phase, ModelTimes]


class Results(Machine):
    """A whole run."""

    format: int
    keeps_freed_memory: NotRequired[bool]
    """Whether malloc was set to keep freed memory, so that no time holds page faults."""
    copy_bytes_per_second: float
    """The bytes that a copy shader reads and writes in a second. 0 with no adapter."""
    workloads: list[Entry]
    models: NotRequired[list[ModelEntry]]


def time_of(entrant: Contender | str) -> Time:
    """The record of a contender that has raced, or of the reason why there is none."""
    if isinstance(entrant, str):
        return Time(missing=entrant)
    time = Time(seconds=entrant.seconds, runs=len(entrant.samples))
    if time["runs"] > 1:
        time["noise"] = entrant.noise
    return time


def find(entry: Entry, mode: Mode, who: str) -> Time:
    """The time of an engine or a peer. It is empty if they were not entered."""
    times = entry["times"].get(mode)
    if times is None:
        return Time()
    if who in (FASTER_ENGINE, FASTEST_PEER):
        field = ["poolgpu", "tensor_ops"] if who == FASTER_ENGINE else list(times["peers"])
        timed = [time for each in field if "seconds" in (time := find(entry, mode, each))]
        return min(timed, key=lambda time: time["seconds"], default=Time())
    engines: dict[str, Time] = {engine: times[engine] for engine in ENGINES if engine in times}
    return (engines | times["peers"]).get(who, Time())


def speedup(entry: Entry, mode: Mode, who: str, against: str) -> float | None:
    """The time of `against` over that of `who`."""
    return _over(find(entry, mode, against), find(entry, mode, who))


def model_speedup(times: ModelTimes, adoption: Adoption) -> tuple[float, float] | None:
    """The plain model's time over its time with poolgpu, and the noise of the two together."""
    pair = times["plain"], times[adoption]
    ratio = _over(*pair)
    return (ratio, sum(time.get("noise", 0.0) for time in pair)) if ratio else None


def baseline(entry: Entry, mode: Mode, engine: Engine) -> Time:
    """The time that the engine's is set against. It is empty if there is none."""
    times = entry["times"].get(mode)
    return times.get(BASELINES[engine], Time()) if times and engine in BASELINES else Time()


def relative_cost(entry: Entry, mode: Mode, engine: Engine) -> float | None:
    """The engine's time over its baseline's, each per input cell."""
    ratio = _over(find(entry, mode, engine), baseline(entry, mode, engine))
    if ratio is None:
        return None
    return ratio * math.prod(entry["baseline"]["shape"]) / math.prod(entry["shape"])


def copy_share(results: Results, entry: Entry, mode: Mode) -> float | None:
    """The shaders' useful bandwidth over a copy shader's."""
    if seconds := find(entry, mode, "poolgpu").get("kernel_seconds"):
        return entry["times"][mode]["least_bytes"] / seconds / results["copy_bytes_per_second"]
    return None


def groups(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for entry in entries:
        found.setdefault(entry["group"], []).append(entry)
    return found


def engines(entries: Sequence[Entry]) -> list[Engine]:
    """The engines that were entered. The first is the one that headline ratios are of."""
    return [each for each in ENGINES if any(find(entry, "forward", each) for entry in entries)]


def peer_names(entries: Sequence[Entry]) -> list[str]:
    """The peers that were entered on any of `entries`."""
    times = [times for entry in entries for times in entry["times"].values()]
    return list(dict.fromkeys(name for each in times for name in each["peers"]))


def failures(results: Results) -> list[str]:
    """The workloads on which poolgpu could not be timed, and why."""
    found = [
        (f"{entry['group']}/{entry['name']}, {MODES[mode]}, {title}{suffix}", time)
        for entry in results["workloads"]
        for mode in entry["times"]
        for engine, title in ENGINES.items()
        for suffix, time in (
            ("", find(entry, mode, engine)),
            (" on the baseline", baseline(entry, mode, engine)),
        )
    ]
    found += [
        (f"models/{model['name']}, {phase}, {adoption}", times[adoption])
        for model in results.get("models", [])
        for phase, times in model["times"].items()
        for adoption in ADOPTIONS
    ]
    return [
        f"{where}: {time['missing']}"
        for where, time in found
        if time.get("missing") not in (None, NEEDS_ADAPTER)
    ]


def _over(a: Time, b: Time) -> float | None:
    return a["seconds"] / b["seconds"] if "seconds" in a and "seconds" in b else None
