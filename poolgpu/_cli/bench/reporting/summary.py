"""The end of the report: each group's means, the worst cases, and the cost of a tiny call."""

import statistics
from collections.abc import Callable, Iterator

from poolgpu._cli.bench.reporting import cells
from poolgpu._cli.bench.results import (
    ADOPTIONS,
    BASELINES,
    ENGINES,
    FASTER_ENGINE,
    MODES,
    PHASES,
    TINY,
    Engine,
    Entry,
    ModelEntry,
    Results,
    engines,
    find,
    groups,
    model_speedup,
    peer_names,
    relative_cost,
    speedup,
)
from poolgpu._cli.markdown import figure, table


def summary(results: Results) -> Iterator[str]:
    """Headings and tables."""
    entries = [entry for entry in results["workloads"] if entry["group"] != TINY]
    tiny = [entry for entry in results["workloads"] if entry["group"] == TINY]
    ours = [engine for engine in engines(entries) if engine in BASELINES]
    means = [f"{ENGINES[engine]}, {mode}" for engine in ours for mode in MODES.values()]
    for title, labels, figures, rows in (
        (
            "Speed over each peer's: geometric mean (least)",
            ["group", "against"],
            means,
            _speedups(entries, ours),
        ),
        (
            "Time over the baseline's: geometric mean (most)",
            ["group"],
            means,
            _costs(entries, ours),
        ),
        (
            f"The default at its worst, `{TINY}` aside",
            ["against", "step", "workload"],
            ["speed"],
            [*_worst(entries), *_worst_models(results.get("models", []))],
        ),
        (
            "A tiny call, in microseconds",
            ["step"],
            ["auto", "torch", "difference", "over torch's time"],
            _overheads(tiny),
        ),
    ):
        if filled := [row for row in rows if any(row[len(labels) :])]:
            yield f"### {title}"
            yield table([*labels, *figures], filled, len(labels))


def _speedups(everything: list[Entry], ours: list[Engine]) -> Iterator[list[str]]:
    sets = groups(everything)
    if "small" in sets and "large" in sets:
        pair = {name: sets[name] for name in ("small", "large")}
        sets = pair | {"small and large": sets["small"] + sets["large"]} | sets
    for group, entries in sets.items():
        for against in [*peer_names(entries), FASTER_ENGINE]:
            # A workload that the peer was never entered on does not count as left out.
            entered = [e for e in entries if find(e, "forward", against) or _has_failed(e)]
            row = [group, against]
            for engine in ours:
                compared = entered if against != FASTER_ENGINE or engine == "auto" else []
                for mode in MODES:
                    row.append(_mean([speedup(e, mode, engine, against) for e in compared], min))
            yield row


def _has_failed(entry: Entry) -> bool:
    """Whether no engine's result was right, in which case no peer was entered."""
    return not any("seconds" in find(entry, "forward", engine) for engine in ENGINES)


def _costs(everything: list[Entry], ours: list[Engine]) -> Iterator[list[str]]:
    for group, entries in groups(entry for entry in everything if "baseline" in entry).items():
        costs = ([relative_cost(e, mode, who) for e in entries] for who in ours for mode in MODES)
        yield [group, *(_mean(each, max) for each in costs)]


def _mean(ratios: list[float | None], worst: Callable[[list[float]], float]) -> str:
    """The mean and the `worst` ratio. It says so if it leaves workloads out."""
    known = [ratio for ratio in ratios if ratio]
    if not known:
        return ""
    count = f", {len(known)} of {len(ratios)}" if len(known) < len(ratios) else ""
    return f"{cells.ratio(statistics.geometric_mean(known))} ({cells.ratio(worst(known))}{count})"


def _worst(entries: list[Entry]) -> Iterator[list[str]]:
    for against in ("torch", FASTER_ENGINE):
        for mode, step in MODES.items():
            ratios = [
                (ratio, f"{entry['group']}/{entry['name']}")
                for entry in entries
                if (ratio := speedup(entry, mode, "auto", against))
            ]
            if ratios:
                ratio, label = min(ratios)
                yield [against, step, label, cells.ratio(ratio)]


def _worst_models(models: list[ModelEntry]) -> Iterator[list[str]]:
    for phase in PHASES:
        ratios = [
            (found, f"models/{model['name']}, {each}", cells.model_ratio(times, each))
            for model in models
            for times in [model["times"][phase]]
            for each in ADOPTIONS
            if (found := model_speedup(times, each))
        ]
        if ratios:
            yield ["plain model", phase, *min(ratios)[1:]]


def _overheads(entries: list[Entry]) -> Iterator[list[str]]:
    for entry in entries:
        for mode, step in MODES.items():
            if ratio := speedup(entry, mode, "torch", "auto"):
                ours, theirs = (
                    cells.MICROSECONDS * find(entry, mode, who)["seconds"]
                    for who in ("auto", "torch")
                )
                yield [
                    step,
                    figure(ours),
                    figure(theirs),
                    f"{ours - theirs:+.1f}",
                    cells.ratio(ratio),
                ]
