"""The end of the report: each group's means, the worst cases, and the cost of a tiny call."""

import itertools
import statistics
from collections.abc import Callable, Iterator

from poolgpu._cli.bench.columns import AUTO, COLUMNS, Column
from poolgpu._cli.bench.reporting import figures
from poolgpu._cli.bench.reporting.figures import FASTER_ENGINE, Row, groups, ratio, share
from poolgpu._cli.bench.results import ADOPTIONS, MODES, PHASES, TINY, Results
from poolgpu._cli.markdown import Record, figure, records


def summary(results: Results) -> Iterator[str]:
    """Headings and tables."""
    workloads, models = figures.rows_of(results)
    rows, tiny = [row for row in workloads if row.group != TINY], groups(workloads).get(TINY, [])
    columns = [column for column in figures.entered(rows) if column.baseline_key]
    means = {f"{c.title}, {step}": (c, mode) for c in columns for mode, step in MODES.items()}
    shares = _shares(rows, means, figures.floor_bandwidth(results))
    for title, text_columns, table in (
        ("Speed over each peer's: geometric mean (least)", 2, _speedups(rows, means)),
        ("Share of the floor's speed: geometric mean (least)", 1, shares),
        ("Time over the baseline's: geometric mean (most)", 1, _costs(rows, means)),
        (f"The default at its worst, `{TINY}` aside", 3, _worst(rows, models)),
        ("A tiny call, in microseconds", 1, _overheads(tiny)),
    ):
        if filled := [record for record in table if any(list(record.values())[text_columns:])]:
            yield f"### {title}\n\n{records(filled, text_columns)}"


def _speedups(everything: list[Row], means: dict[str, tuple[Column, str]]) -> Iterator[Record]:
    sets = groups(everything)
    if "small" in sets and "large" in sets:
        pair = {name: sets[name] for name in ("small", "large")}
        sets = pair | {"small and large": sets["small"] + sets["large"]} | sets
    sets["roi_align"] = [row for row in everything if row.entry["call"].startswith("roi_align")]
    failed = [row for row in everything if not any(row.seconds("forward", c.key) for c in COLUMNS)]
    for group, rows in sets.items():
        for against in [*figures.peer_names(rows), FASTER_ENGINE]:
            # A workload counts as left out if the peer was entered on it, or if poolgpu failed.
            entered = [row for row in rows if row.time("forward", against) or row in failed]
            record = {"group": group, "against": against}
            for title, (column, mode) in means.items():
                compared = entered if against != FASTER_ENGINE or column is AUTO else []
                record[title] = _mean([r.speedup(mode, column.key, against) for r in compared], min)
            yield record


def _shares(
    everything: list[Row], means: dict[str, tuple[Column, str]], bandwidth: float
) -> Iterator[Record]:
    for group, rows in groups(everything).items():
        yield {"group": group} | {
            title: _mean([row.floor_share(mode, column.key, bandwidth) for row in rows], min, share)
            for title, (column, mode) in means.items()
        }


def _costs(everything: list[Row], means: dict[str, tuple[Column, str]]) -> Iterator[Record]:
    for group, rows in groups([row for row in everything if "baseline" in row.entry]).items():
        costs = {title: [row.cost(m, c) for row in rows] for title, (c, m) in means.items()}
        yield {"group": group} | {title: _mean(each, max) for title, each in costs.items()}


def _mean(
    ratios: list[float | None],
    worst: Callable[[list[float]], float],
    text: Callable[[float], str] = ratio,
) -> str:
    """The mean and the `worst` ratio. It says so if it leaves workloads out."""
    known = [each for each in ratios if each]
    if not known:
        return ""
    count = f", {len(known)} of {len(ratios)}" if len(known) < len(ratios) else ""
    return f"{text(statistics.geometric_mean(known))} ({text(worst(known))}{count})"


def _worst(rows: list[Row], models: list[Row]) -> Iterator[Record]:
    defaults = [(row, AUTO.key, row.label) for row in rows]
    adopted = [(row, each, f"{row.label}, {each}") for row in models for each in ADOPTIONS]
    for title, against, steps, field in (
        ("torch", "torch", MODES, defaults),
        (FASTER_ENGINE, FASTER_ENGINE, MODES, defaults),
        ("plain model", "plain", PHASES, adopted),
    ):
        for step in steps:
            found = [
                (speed, label, row.speedup_text(step, who, against))
                for row, who, label in field
                if (speed := row.speedup(step, who, against))
            ]
            if found:
                _, label, text = min(found)
                step = MODES.get(step, step)
                yield {"against": title, "step": step, "workload": label, "speed": text}


def _overheads(rows: list[Row]) -> Iterator[Record]:
    for row, mode in itertools.product(rows, MODES):
        if (ours := row.seconds(mode, AUTO.key)) and (theirs := row.seconds(mode, "torch")):
            yield {
                "step": MODES[mode],
                "auto": figure(1e6 * ours),
                "torch": figure(1e6 * theirs),
                "difference": f"{1e6 * (ours - theirs):+.1f}",
                "over torch's time": ratio(ours / theirs),
            }
