"""The benchmark's results as Markdown: a table for each group, and then the summary."""

import itertools
from collections import defaultdict

from poolgpu._cli.bench.columns import AUTO, COLUMNS, SHADERS
from poolgpu._cli.bench.reporting import figures
from poolgpu._cli.bench.reporting.figures import FASTER_ENGINE, FASTEST_PEER, Row, failures, ratio
from poolgpu._cli.bench.reporting.summary import summary
from poolgpu._cli.bench.results import ADOPTIONS, MODES, NEEDS_ADAPTER, TINY, WITHOUT_TORCH, Results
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
_MODELS_LEGEND = """\
On the default backend. A ratio is the plain model's time over the time with poolgpu. Its noise is
half the interquartile range of each one's runs, added. `convert` leaves functional calls alone."""


def report(results: Results) -> str:
    parts, (rows, models) = [_LEGEND], figures.rows_of(results)
    if device := accelerator(results):
        parts[0] += f"\n- The tensors stay on {device}, and each time ends when it has finished."
    if bandwidth := results["copy_bytes_per_second"]:
        parts[0] += _COPY_LEGEND.format(figure(bandwidth / 1e9))
    if results.get("keeps_freed_memory"):
        parts[0] += "\n- malloc was set to keep freed memory, so no call pays for page faults."
    for group, members in figures.groups(rows).items():
        title = f"{group}, in microseconds" if group == TINY else group
        parts += [f"### {title}", _group(members, 1e6 if group == TINY else 1e3, bandwidth)]
    if models:
        table = [_model(model, phase) for model in models for phase in model.entry["times"]]
        parts += ["### models", _MODELS_LEGEND, records(table, text_columns=3)]
    for title, notes in (("Missing peers", _missing(rows)), ("Failures", failures(results))):
        if notes:
            parts += [f"### {title}", "\n".join(f"- {note}" for note in notes)]
    return "\n\n".join([*parts, *summary(results)])


def one_line(row: Row) -> str:
    """The gist of one workload or model, for the progress display."""
    if row.group == "models":
        line = "{step} convert {convert}, override {override}"
        return "; ".join(line.format_map(_model(row, phase)) for phase in row.entry["times"])
    cells, over = _cells(row, [row], 1e3, 0), f"auto over {_yardstick(row)}"
    line = ", ".join(f"{each.title} {cells[each.title]}" for each in figures.entered([row]))
    return f"{line} ms" + (f"; {over} {cells[over]}" if cells[over] else "")


def _group(rows: list[Row], unit: float, bandwidth: float) -> str:
    """A line for each workload. A column that would be empty is left out."""
    table = [
        {
            "workload": row.name,
            "call": f"{row.entry['call']} on {shape(row.entry['shape'])}",
            "baseline": row.entry["baseline"]["name"] if "baseline" in row.entry else "",
        }
        | _cells(row, rows, unit, bandwidth)
        for row in rows
    ]
    shown = [title for title in table[0] if any(record[title] for record in table)]
    return records([{t: record[t] for t in shown} for record in table], 2 + ("baseline" in shown))


def _cells(row: Row, group: list[Row], unit: float, bandwidth: float) -> Record:
    """The row's figures: forward, and after a slash with backward."""
    head, against = figures.entered(group)[0], _yardstick(row)

    def cells(mode: str) -> Record:
        found = {c.title: _duration(row, mode, c.key, unit) for c in COLUMNS}
        found |= {peer: _duration(row, mode, peer, unit) for peer in figures.peer_names(group)}
        found[f"{head.title} over {against}"] = ratio(row.speedup(mode, head.key, against))
        found["over faster engine"] = ratio(row.speedup(mode, AUTO.key, FASTER_ENGINE))
        found |= {f"cost, {column.title}": ratio(row.cost(mode, column)) for column in COLUMNS}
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
    return f"{first or '-'} / {second}" if second and (first, second) != ("missing",) * 2 else first


def _duration(row: Row, step: str, who: str, unit: float) -> str:
    if reason := row.time(step, who).get("missing"):
        return "missing" if who in row.peers or reason == NEEDS_ADAPTER else "failed"
    return figure(unit * seconds) if (seconds := row.seconds(step, who)) else ""


def _model(row: Row, phase: str) -> Record:
    record = {"model": row.name, "input": shape(row.entry["shape"]), "step": phase}
    record["plain"] = _duration(row, phase, "plain", 1e3)
    return record | {each: row.speedup_text(phase, each, "plain") for each in ADOPTIONS}


def _missing(rows: list[Row]) -> list[str]:
    """One note for each peer and reason."""
    where: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in rows:
        for mode, peer in itertools.product(MODES, row.peers):
            if reason := row.time(mode, peer).get("missing"):
                where[peer, reason][row.name] = None
    return [
        f"{peer}, on {'; '.join(names) if len(names) <= 3 else f'{len(names)} workloads'}: {reason}"
        for (peer, reason), names in where.items()
    ]
