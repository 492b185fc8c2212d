"""The benchmark's results as Markdown: a table for each group, and then the summary."""

from collections.abc import Callable
from functools import partial

from poolgpu._cli.bench.reporting import cells
from poolgpu._cli.bench.reporting.summary import summary
from poolgpu._cli.bench.results import (
    ADOPTIONS,
    BASELINES,
    ENGINES,
    FASTER_ENGINE,
    FASTEST_PEER,
    MODES,
    TINY,
    WITHOUT_TORCH,
    Engine,
    Entry,
    Mode,
    ModelEntry,
    Results,
    copy_share,
    engines,
    failures,
    find,
    groups,
    peer_names,
    relative_cost,
    speedup,
)
from poolgpu._cli.machine import accelerator
from poolgpu._cli.markdown import figure, table

_LEGEND = """\
Times are medians in ms, from torch tensor to torch tensor with all transfers. `a / b` is forward,
and forward with backward. ORT is ONNX Runtime.

- `over` is the other's time over poolgpu's: above 1x, poolgpu wins. The faster engine is whichever
  of the shaders and tensor ops took less time.
- `cost` is the time per input cell over the baseline's: lower is better.
- `peak MiB` is the most memory that a call on the default backend adds, results included."""
_COPY_LEGEND = """
- `of copy` is one read of the inputs and one write of the results in the time of the shaders
  alone, as a share of a copy shader's {} GB/s."""
_ACCELERATOR_LEGEND = """
- The tensors stay on {}, and each time ends when it has finished."""
_MEMORY_LEGEND = """
- malloc was set to keep freed memory, so no call pays for page faults."""
_MODELS_LEGEND = """\
On the default backend. A ratio is the plain model's time over the time with poolgpu. Its noise is
half the interquartile range of each one's runs, added. `convert` leaves functional calls alone."""

_Column = Callable[[Entry, Mode], str]


def report(results: Results) -> str:
    parts = [_LEGEND]
    if device := accelerator(results):
        parts[0] += _ACCELERATOR_LEGEND.format(device)
    if bandwidth := results["copy_bytes_per_second"]:
        parts[0] += _COPY_LEGEND.format(figure(bandwidth / 1e9))
    if results.get("keeps_freed_memory"):
        parts[0] += _MEMORY_LEGEND
    for group, entries in groups(results["workloads"]).items():
        unit = cells.MICROSECONDS if group == TINY else cells.MILLISECONDS
        title = f"{group}, in microseconds" if group == TINY else group
        parts += [f"### {title}", _group(results, entries, unit)]
    if models := results.get("models"):
        parts += ["### models", _MODELS_LEGEND, _models(models)]
    for title, notes in (("Missing peers", _missing(results)), ("Failures", failures(results))):
        if notes:
            parts += [f"### {title}", "\n".join(f"- {note}" for note in notes)]
    return "\n\n".join([*parts, *summary(results)])


def one_line(entry: Entry) -> str:
    """The gist of one workload, for the progress display."""
    line = ", ".join(
        f"{ENGINES[engine]} {_cell(partial(_duration, engine, cells.MILLISECONDS), entry)}"
        for engine in engines([entry])
    )
    against = _yardstick(entry)
    ratios = _cell(partial(_speedup, "auto", against), entry)
    return f"{line} ms" + (f"; auto over {against} {ratios}" if ratios else "")


def model_line(model: ModelEntry) -> str:
    """The gist of one model, for the progress display."""
    return "; ".join(
        f"{phase} " + ", ".join(f"{each} {cells.model_ratio(times, each)}" for each in ADOPTIONS)
        for phase, times in model["times"].items()
    )


def _group(results: Results, entries: list[Entry], unit: float) -> str:
    """A row for each workload. A column that would be empty is left out."""
    ours = engines(entries)
    head, against = ours[0], _yardstick(entries[0])
    columns: dict[str, _Column] = {ENGINES[each]: partial(_duration, each, unit) for each in ours}
    columns |= {peer: partial(_duration, peer, unit) for peer in peer_names(entries)}
    columns[f"{ENGINES[head]} over {against}"] = partial(_speedup, head, against)
    columns["over faster engine"] = partial(_speedup, "auto", FASTER_ENGINE)
    columns |= {f"cost, {ENGINES[each]}": partial(_cost, each) for each in BASELINES}
    columns["of copy"] = partial(_of_copy, results)
    columns["peak MiB"] = _peak
    text = {
        "workload": [entry["name"] for entry in entries],
        "call": [f"{entry['call']} on {cells.shape(entry['shape'])}" for entry in entries],
    }
    if any("baseline" in entry for entry in entries):
        text["baseline"] = [e["baseline"]["name"] if "baseline" in e else "" for e in entries]
    figures = {title: [_cell(column, e) for e in entries] for title, column in columns.items()}
    shown = text | {title: column for title, column in figures.items() if any(column)}
    return table(list(shown), list(zip(*shown.values(), strict=True)), len(text))


def _yardstick(entry: Entry) -> str:
    return FASTEST_PEER if entry["group"] in WITHOUT_TORCH else "torch"


def _cell(column: _Column, entry: Entry) -> str:
    return cells.pair(column(entry, mode) for mode in MODES)


def _duration(who: str, unit: float, entry: Entry, mode: Mode) -> str:
    return cells.duration(find(entry, mode, who), unit, is_ours=who in ENGINES)


def _speedup(who: str, against: str, entry: Entry, mode: Mode) -> str:
    return cells.ratio(speedup(entry, mode, who, against))


def _cost(engine: Engine, entry: Entry, mode: Mode) -> str:
    return cells.ratio(relative_cost(entry, mode, engine))


def _of_copy(results: Results, entry: Entry, mode: Mode) -> str:
    share = copy_share(results, entry, mode)
    return f"{share:.0%}" if share else ""


def _peak(entry: Entry, mode: Mode) -> str:
    peak = find(entry, mode, "auto").get("peak_bytes")
    return "" if peak is None else str(round(peak / 2**20))


def _models(models: list[ModelEntry]) -> str:
    rows = [
        [
            *(model["name"], cells.shape(model["shape"]), phase, cells.duration(times["plain"])),
            *(cells.model_ratio(times, adoption) for adoption in ADOPTIONS),
        ]
        for model in models
        for phase, times in model["times"].items()
    ]
    return table(["model", "input", "step", "plain", *ADOPTIONS], rows, text_columns=3)


def _missing(results: Results) -> list[str]:
    """One note for each peer and reason."""
    where: dict[tuple[str, str], dict[str, None]] = {}
    for entry in results["workloads"]:
        for times in entry["times"].values():
            for peer, time in times["peers"].items():
                if "missing" in time:
                    where.setdefault((peer, time["missing"]), {})[entry["name"]] = None
    return [
        f"{peer}, on {'; '.join(names) if len(names) <= 3 else f'{len(names)} workloads'}: {reason}"
        for (peer, reason), names in where.items()
    ]
