"""The benchmark's results as `--json` stores them.

Stored files must open in every later release: add keys, and never change or drop one.
"""

from typing import NotRequired, TypedDict, cast

from poolgpu._cli.machine import Machine

FORMAT = 1
MODES = {"forward": "forward", "with_backward": "with backward"}
"""The steps that a workload is timed in, and their titles."""
PHASES = ("inference", "training")
"""The steps that a model is timed in."""
ADOPTIONS = ("convert", "override")
"""The ways to give a model poolgpu's pooling. Each is timed against the `"plain"` model."""

TINY = "tiny"
"""The group whose times are all overhead, so that it is left out of means and worst cases."""
WITHOUT_TORCH = ("statistics", "regions")
"""The groups of calls that torch lacks. A row of theirs is set against its fastest peer, has fewer
rounds, and measures its peak memory."""
NEEDS_ADAPTER, NOT_SERVED = "there is no adapter", "not served: "
"""A reason for a missing time of poolgpu's that starts with one of these is no failure."""


class Time(TypedDict, total=False):
    """Either `seconds`, the median of `runs`, or the reason why that is `missing`."""

    seconds: float
    runs: int
    noise: float
    """Half the interquartile range of several runs, as a share of their median."""
    kernel_seconds: float
    """The part of the shaders' time from submitting them to their end."""
    peak_bytes: int
    """The most by which one call grew the process, in the workloads that measure it. On an
    accelerator, the most that it added to the bytes of live tensors."""
    kernels: int
    """The kernels, copies and fills that one call launched on an accelerator."""
    way: str
    """The fastest of a peer's ways to do the job, which is the one that was timed."""
    ways: dict[str, "Time"]
    """The short trial of each way, if there are several."""
    missing: str


class Times(TypedDict, total=False):
    """Everything that was timed in turns. `ours` gives its other keys. A model has only those."""

    poolgpu: Time
    """The shaders' column, the only one in the oldest files. It is empty on an accelerator."""
    peers: dict[str, Time]
    least_bytes: int
    """One read of every input and one write of every result."""


def ours(times: Times) -> dict[str, Time]:
    """The same dictionary, for the keys that a `Column` names, or `"plain"` and the `ADOPTIONS`."""
    return cast(dict[str, Time], times)


class Baseline(TypedDict):
    """What poolgpu's time is set against, most often its own on a like workload."""

    name: str
    shape: list[int]


class Series(TypedDict):
    """A workload's place in the sweep."""

    op: str
    kernel_size: int


class Entry(TypedDict, total=False):
    """One workload, or one model, which has only the first three keys."""

    name: str
    shape: list[int]
    times: dict[str, Times]
    group: str
    call: str
    dtype: str
    baseline: Baseline
    series: Series


class Results(Machine):
    """A whole run."""

    format: int
    keeps_freed_memory: NotRequired[bool]
    """Whether malloc was set to keep freed memory, so that no time holds page faults."""
    copy_bytes_per_second: float
    """The bytes that the accelerator's copy, or else a copy shader, reads and writes in a second.
    0 with neither."""
    workloads: list[Entry]
    models: NotRequired[list[Entry]]
    seed: NotRequired[int]
    """Only an audit has one. Its `workloads` are the calls that it drew, grouped by family."""


class Count(TypedDict, total=False):
    """One step under the `triton` backend, or the reason why that is `missing`."""

    kernels: int
    traffic_bytes: int
    """Each tensor once for each kernel that touches it."""
    least_bytes: int
    missing: str


class Counted(TypedDict):
    """A workload that was counted, and not timed. Such a run stores only `format` and `counted`."""

    group: str
    name: str
    call: str
    shape: list[int]
    counts: dict[str, Count]
