"""The benchmark's results as Markdown: a table for each group, and then the summary."""

import itertools
from collections import defaultdict

from poolgpu._cli.bench.columns import AUTO, COLUMNS, SHADERS, TRITON
from poolgpu._cli.bench.reporting import figures
from poolgpu._cli.bench.reporting.figures import (
    FASTER_ENGINE,
    FASTEST_PEER,
    Row,
    failures,
    ratio,
    share,
)
from poolgpu._cli.bench.reporting.summary import summary
from poolgpu._cli.bench.results import (
    ADOPTIONS,
    MODES,
    NEEDS_ADAPTER,
    NOT_SERVED,
    TINY,
    WITHOUT_TORCH,
    Results,
)
from poolgpu._cli.machine import accelerator
from poolgpu._cli.markdown import Record, figure, records, shape

_LEGEND = """\
Times are medians in ms, from torch tensor to torch tensor with all transfers. `a / b` is forward,
and forward with backward. ORT is ONNX Runtime.

- `over` is the other's time over poolgpu's: above 1x, poolgpu wins. The faster engine is whichever
  took the least time when it was forced.
- `cost` is the time per input cell over the baseline's: lower is better.
- `peak MiB` is the most memory that a call on the default backend adds, results included."""
_COPY_LEGEND = """
- `of copy` is one read of the inputs and one write of the results in the time of the shaders
  alone, as a share of a copy shader's {} GB/s."""
_FLOOR_LEGEND = """
- `of floor` is the time of one read of the inputs and one write of the results, at the {} GB/s of
  the device's copy, over the default backend's time."""
_USAGE_LEGEND = """\
The kernels, copies and fills that one call launches, and in brackets the most MiB that it adds."""
_MODELS_LEGEND = """\
On the default backend. A ratio is the plain model's time over the time with poolgpu. Its noise is
half the interquartile range of each one's runs, added. `convert` leaves functional calls alone."""


def report(results: Results) -> str:
    parts, (rows, models) = [_LEGEND], figures.rows_of(results)
    if device := accelerator(results):
        parts[0] += f"\n- The tensors stay on {device}, and each time ends when it has finished."
    if bandwidth := results["copy_bytes_per_second"]:
        parts[0] += (_FLOOR_LEGEND if device else _COPY_LEGEND).format(figure(bandwidth / 1e9))
    if results.get("keeps_freed_memory"):
        parts[0] += "\n- malloc was set to keep freed memory, so no call pays for page faults."
    for group, members in figures.groups(rows).items():
        title = f"{group}, in microseconds" if group == TINY else group
        parts += [f"### {title}", _group(members, 1e6 if group == TINY else 1e3, results)]
    if device and (usage := _usage(rows)):
        parts += ["### Kernels and memory", _USAGE_LEGEND, records(usage, text_columns=1)]
    if models:
        table = [_model(model, phase) for model in models for phase in model.entry["times"]]
        parts += ["### models", _MODELS_LEGEND, records(table, text_columns=3)]
    for title, notes in (
        ("Missing peers", _missing(rows, figures.peer_names(rows))),
        ("Not served", _missing(rows, [TRITON.key], NOT_SERVED)),
        ("Failures", failures(results)),
    ):
        if notes:
            parts += [f"### {title}", "\n".join(f"- {note}" for note in notes)]
    return "\n\n".join([*parts, *summary(results)])


def one_line(row: Row) -> str:
    """The gist of one workload or model, for the progress display."""
    if row.group == "models":
        line = "{step} convert {convert}, override {override}"
        return "; ".join(line.format_map(_model(row, phase)) for phase in row.entry["times"])
    cells, over = _cells(row, [row], 1e3), f"auto over {_yardstick(row)}"
    line = ", ".join(f"{each.title} {cells[each.title]}" for each in figures.entered([row]))
    return f"{line} ms" + (f"; {over} {cells[over]}" if cells[over] else "")


def _group(rows: list[Row], unit: float, results: Results) -> str:
    """A line for each workload."""
    bandwidths = results["copy_bytes_per_second"], figures.floor_bandwidth(results)
    table = [
        {
            "workload": row.name,
            "call": f"{row.entry['call']} on {shape(row.entry['shape'])}",
            "baseline": row.entry["baseline"]["name"] if "baseline" in row.entry else "",
        }
        | _cells(row, rows, unit, *bandwidths)
        for row in rows
    ]
    table = _without_empty_columns(table)
    return records(table, 2 + ("baseline" in table[0]))


def _without_empty_columns(table: list[Record]) -> list[Record]:
    return [{key: each[key] for key in each if any(r[key] for r in table)} for each in table]


def _usage(rows: list[Row]) -> list[Record]:
    def cell(row: Row, mode: str, who: str) -> str:
        time = row.time(mode, who)
        peak = f" ({time['peak_bytes'] / 2**20:.0f})" if "peak_bytes" in time else ""
        return f"{time.get('kernels', '')}{peak}".strip()

    field = {c.title: c.key for c in COLUMNS} | {peer: peer for peer in figures.peer_names(rows)}
    table = [
        {"workload": row.label}
        | {title: _pair(*(cell(row, mode, who) for mode in MODES)) for title, who in field.items()}
        for row in rows
    ]
    return _without_empty_columns([record for record in table if any(list(record.values())[1:])])


def _cells(
    row: Row, group: list[Row], unit: float, bandwidth: float = 0, floor_bandwidth: float = 0
) -> Record:
    """The row's figures: forward, and after a slash with backward."""
    head, against = figures.entered(group)[0], _yardstick(row)

    def cells(mode: str) -> Record:
        found = {c.title: _duration(row, mode, c.key, unit) for c in COLUMNS}
        found |= {peer: _duration(row, mode, peer, unit) for peer in figures.peer_names(group)}
        found[f"{head.title} over {against}"] = ratio(row.speedup(mode, head.key, against))
        found["over faster engine"] = ratio(row.speedup(mode, AUTO.key, FASTER_ENGINE))
        found |= {f"cost, {column.title}": ratio(row.cost(mode, column)) for column in COLUMNS}
        found["of floor"] = share(row.floor_share(mode, AUTO.key, floor_bandwidth))
        found["of copy"] = found["peak MiB"] = ""
        if bandwidth and (seconds := row.time(mode, SHADERS.key).get("kernel_seconds")):
            moved = row.entry["times"][mode]["least_bytes"]
            found["of copy"] = f"{moved / seconds / bandwidth:.0%}"
        if (peak := row.time(mode, AUTO.key).get("peak_bytes")) is not None:
            found["peak MiB"] = str(round(peak / 2**20))
        return found

    forward, with_backward = map(cells, MODES)
    return {title: _pair(forward[title], with_backward[title]) for title in forward}


def _yardstick(row: Row) -> str:
    return FASTEST_PEER if row.group in WITHOUT_TORCH else "torch"


def _pair(first: str, second: str) -> str:
    is_absent = first == second and first in ("missing", "not served")
    return f"{first or '-'} / {second}" if second and not is_absent else first


def _duration(row: Row, step: str, who: str, unit: float) -> str:
    if reason := row.time(step, who).get("missing"):
        if reason.startswith(NOT_SERVED):
            return "not served"
        return "missing" if who in row.peers or reason == NEEDS_ADAPTER else "failed"
    return figure(unit * seconds) if (seconds := row.seconds(step, who)) else ""


def _model(row: Row, phase: str) -> Record:
    record = {"model": row.name, "input": shape(row.entry["shape"]), "step": phase}
    record["plain"] = _duration(row, phase, "plain", 1e3)
    return record | {each: row.speedup_text(phase, each, "plain") for each in ADOPTIONS}


def _missing(rows: list[Row], field: list[str], prefix: str = "") -> list[str]:
    """One note for each of the `field`, and each of its reasons that has the `prefix`."""
    where: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in rows:
        for mode, peer in itertools.product(MODES, field):
            if (reason := row.time(mode, peer).get("missing")) and reason.startswith(prefix):
                where[peer, reason.removeprefix(prefix)][row.name] = None
    return [
        f"{peer}, on {'; '.join(names) if len(names) <= 3 else f'{len(names)} workloads'}: {reason}"
        for (peer, reason), names in where.items()
    ]
