"""Reads the stored times, and gives the ratios that follow from them."""

import itertools
import math

from poolgpu._cli.bench.columns import AUTO, COLUMNS, Column
from poolgpu._cli.bench.results import (
    ADOPTIONS,
    MODES,
    NEEDS_ADAPTER,
    NOT_SERVED,
    Entry,
    Results,
    Time,
    ours,
)
from poolgpu._cli.machine import accelerator
from poolgpu._cli.markdown import figure

FASTER_ENGINE, FASTEST_PEER = "faster engine", "fastest peer"
"""These stand for whichever forced backend, and whichever peer, took the least time."""


class Row:
    """One workload or model. `who` is a key of its times, a peer, or one of the stand-ins above."""

    def __init__(self, entry: Entry) -> None:
        self.entry, self.name, self.group = entry, entry["name"], entry.get("group", "models")
        self.label = f"{self.group}/{self.name}"
        self.peers = [peer for times in entry["times"].values() for peer in times.get("peers", {})]

    def time(self, step: str, who: str) -> Time:
        """It is empty if they were not entered."""
        if (times := self.entry["times"].get(step)) is None:
            return Time()
        if who not in (FASTER_ENGINE, FASTEST_PEER):
            return (ours(times) | times.get("peers", {})).get(who, Time())
        field = self.peers if who == FASTEST_PEER else [c.key for c in COLUMNS if c is not AUTO]
        timed = [time for each in field if "seconds" in (time := self.time(step, each))]
        return min(timed, key=lambda time: time["seconds"], default=Time())

    def seconds(self, step: str, who: str) -> float | None:
        return self.time(step, who).get("seconds")

    def speedup(self, step: str, who: str, against: str) -> float | None:
        """The time of `against` over that of `who`."""
        theirs, own = self.seconds(step, against), self.seconds(step, who)
        return theirs / own if theirs and own else None

    def noise(self, step: str, who: str, against: str) -> float:
        """That of a `speedup`, as a share of it."""
        return sum(self.time(step, each).get("noise", 0.0) for each in (who, against))

    def cost(self, step: str, column: Column) -> float | None:
        """The column's time over its time on the baseline, each per input cell."""
        if (cost := self.speedup(step, column.baseline_key, column.key)) is None:
            return None
        return cost * math.prod(self.entry["baseline"]["shape"]) / math.prod(self.entry["shape"])

    def floor_share(self, step: str, who: str, bandwidth: float) -> float | None:
        """The time to copy the inputs and results at that `bandwidth`, over the time of `who`."""
        if not (bandwidth and (seconds := self.seconds(step, who))):
            return None
        return self.entry["times"][step]["least_bytes"] / bandwidth / seconds

    def speedup_text(self, step: str, who: str, against: str) -> str:
        """A model's has its noise, since its differences are small."""
        text = ratio(self.speedup(step, who, against))
        if self.group != "models":
            return text
        return f"{text} +-{self.noise(step, who, against):.0%}" if text else "failed"


def rows_of(results: Results) -> tuple[list[Row], list[Row]]:
    """The workloads, and the models."""
    return list(map(Row, results["workloads"])), list(map(Row, results.get("models", [])))


def floor_bandwidth(results: Results) -> float:
    """The accelerator's copy rate, or 0 if the tensors were on the CPU."""
    return results["copy_bytes_per_second"] if accelerator(results) else 0.0


def groups(rows: list[Row]) -> dict[str, list[Row]]:
    """A group's rows are always stored together."""
    return {name: list(members) for name, members in itertools.groupby(rows, lambda r: r.group)}


def entered(rows: list[Row]) -> list[Column]:
    """The columns that any of `rows` has. The first is the one that headline ratios are of."""
    return [each for each in COLUMNS if any(row.time("forward", each.key) for row in rows)]


def peer_names(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(peer for row in rows for peer in row.peers))


def failures(results: Results) -> list[str]:
    """Where poolgpu could not be timed, and why."""
    titles = {each: each for each in ADOPTIONS} | {c.key: c.title for c in COLUMNS}
    titles |= {c.baseline_key: f"{c.title} on the baseline" for c in COLUMNS}
    return [
        f"{row.label}, {MODES.get(step, step)}, {title}: {reason}"
        for row in itertools.chain(*rows_of(results))
        for step, (who, title) in itertools.product(row.entry["times"], titles.items())
        if (reason := row.time(step, who).get("missing"))
        and not reason.startswith((NEEDS_ADAPTER, NOT_SERVED))
    ]


def ratio(value: float | None) -> str:
    return f"{figure(value)}x" if value else ""


def share(value: float | None) -> str:
    return f"{value:.{0 if value >= 0.1 else 1}%}" if value else ""
