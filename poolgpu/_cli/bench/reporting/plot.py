"""The benchmark's results as a picture: speed against torch, times, whole models and the sweep."""

import io
import itertools
import math
import statistics
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator, NullFormatter

from poolgpu._cli.bench.columns import COLUMNS, Style
from poolgpu._cli.bench.reporting import figures
from poolgpu._cli.bench.reporting.figures import Row
from poolgpu._cli.bench.results import ADOPTIONS, MODES, PHASES, WITHOUT_TORCH, Results
from poolgpu._cli.errors import CommandError
from poolgpu._cli.machine import NO_ADAPTER, accelerator
from poolgpu._cli.markdown import shape

_HEADLINE = ("small", "amp", "large", "reduce", "layout", "beyond")
"""The groups that are drawn against torch, unless the run has none of them."""
_BLUE, _GREEN, _PINK, _RED = "#0072B2", "#009E73", "#CC79A7", "#D55E00"
_PEER_COLOURS = (_GREEN, _PINK, _RED, "0.3", "k", "0.6", _GREEN, _PINK, _RED, "k")
_PEER_STYLES: list[Style] = [
    {"color": colour, "marker": marker, "ms": 5, "fillstyle": "none", "zorder": 5}
    for colour, marker in zip(_PEER_COLOURS, "D^vxP*<>ph", strict=True)
]


def image_format(path: Path) -> str:
    """The format that `path` asks for. Raises if it cannot be drawn."""
    suffix = path.suffix.lower().removeprefix(".") or "png"
    formats = sorted(FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"})  # pgf needs TeX.
    if suffix not in formats:
        raise CommandError(f"--plot cannot write {path}: the formats are {', '.join(formats)}")
    return suffix


def plot(results: Results, file_format: str) -> bytes:
    rows, models = figures.rows_of(results)
    sweep = [row for row in rows if "series" in row.entry]
    lacking = [row for row in rows if row.group in WITHOUT_TORCH]
    rows = [row for row in rows if row not in sweep + lacking]
    rows = [row for row in rows if row.group in _HEADLINE] or rows
    # A peer looks the same in both panels.
    peers = sorted(figures.peer_names(rows + lacking), key="torch".__eq__)
    styles = {c.key: c.style for c in COLUMNS} | dict(zip(peers, itertools.cycle(_PEER_STYLES)))
    parts = [
        (partial(_workloads, styles, rows), rows, 1.3 + 0.2 * len(rows)),
        (partial(_workloads, styles, lacking), lacking, 1.4 + 0.18 * len(lacking)),
        (partial(_models, models), models, 1.2 + 0.22 * len(models)),
        (partial(_sweep, sweep), sweep, 3.0),
    ]
    heights = {draw: height for draw, members, height in parts if members}
    figure = Figure(figsize=(10, 0.5 + sum(heights.values())), layout="constrained")
    panels = figure.subfigures(len(heights), height_ratios=list(heights.values()), squeeze=False)
    for panel, draw in zip(panels.flat, heights, strict=True):
        draw(panel)
        handles, labels = panel.axes[0].get_legend_handles_labels()
        if handles:
            place = "outside lower center"
            panel.legend(handles, labels, loc=place, ncols=7, frameon=False, fontsize=8)
    adapter = results["adapter"]
    kind = "a software adapter" if adapter["kind"] == "software" else adapter["backend"]
    where = "with no adapter" if adapter == NO_ADAPTER else f"on {adapter['name']}, {kind}"
    title = f"poolgpu {where}; {results['host']['cores']} cores; transfers included"
    if device := accelerator(results):
        title = f"poolgpu on {device}"
    figure.suptitle(title, fontweight="bold")
    image = io.BytesIO()
    figure.savefig(image, format=file_format, dpi=130)
    return image.getvalue()


def _workloads(styles: dict[str, Style], rows: list[Row], panel: SubFigure) -> None:
    """A dot for each backend and peer: its speed over torch's, or its time where torch has none."""
    has_torch = rows[0].group not in WITHOUT_TORCH

    def value(row: Row, mode: str, who: str) -> float | None:
        if has_torch:
            return None if who == "torch" else row.speedup(mode, who, "torch")
        return 1e3 * (row.seconds(mode, who) or 0)

    label = "speed over torch's" if has_torch else "ms: further left is faster"
    both = _side_by_side(panel, rows, MODES.values(), label, "log")
    for axes, mode in zip(both, MODES, strict=True):
        for who, style in styles.items():
            if dots := {y: x for y, row in enumerate(rows) if (x := value(row, mode, who))}:
                axes.plot(list(dots.values()), list(dots), ls="", label=_title(who), **style)
    for number, (group, members) in enumerate(figures.groups(rows).items()):
        top, bottom = rows.index(members[0]) - 0.5, rows.index(members[-1]) + 0.5
        for axes in both:
            axes.axhspan(top, bottom, color="1" if number % 2 else ".95")
        beside = both[1].get_yaxis_transform()
        both[1].text(1.01, (top + bottom) / 2, group, transform=beside, va="center")


def _models(rows: list[Row], panel: SubFigure) -> None:
    both = _side_by_side(panel, rows, PHASES, "speed over the plain model's", "linear")
    for axes, phase in zip(both, PHASES, strict=True):
        for who, colour, shift in zip(ADOPTIONS, (_BLUE, _GREEN), (-0.15, 0.15), strict=True):
            xs = [row.speedup(phase, who, "plain") or math.nan for row in rows]
            noise = [x * row.noise(phase, who, "plain") for x, row in zip(xs, rows, strict=True)]
            ys = [y + shift for y in range(len(rows))]
            axes.errorbar(xs, ys, xerr=noise, fmt="o", ms=4, color=colour, label=who)


def _side_by_side(
    panel: SubFigure, rows: list[Row], titles: Iterable[str], label: str, scale: str
) -> list[Axes]:
    """Two empty charts with a line for each row, from the top down."""
    both = list(panel.subplots(1, 2, sharex=True, sharey=True))
    is_ratio = rows[0].group not in WITHOUT_TORCH
    for axes, title in zip(both, titles, strict=True):
        axes.set(title=title, xscale=scale, xlabel=label, ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), [row.name for row in rows])
        axes.tick_params(labelsize=9)
        _tidy(axes, axes.xaxis, "{x:g}x" if is_ratio else "{x:g}")
        if is_ratio:
            axes.axvline(1, color="black", linewidth=1)
    return both


def _sweep(rows: list[Row], panel: SubFigure) -> None:
    ops = list(dict.fromkeys(row.entry["series"]["op"] for row in rows))
    colours = {"torch": _RED} | {c.key: c.style["color"] for c in COLUMNS[::-1] if c.baseline_key}
    charts = panel.subplots(1, len(ops), sharey=True, squeeze=False).flat
    for axes, op in zip(charts, ops, strict=True):
        points = {s["kernel_size"]: row for row in rows if (s := row.entry["series"])["op"] == op}
        for who, (mode, line) in itertools.product(colours, zip(MODES, ("-", "--"), strict=True)):
            if curve := _curve(points, mode, who):
                style = {"color": colours[who], "label": f"{_title(who)}, {MODES[mode]}"}
                axes.plot(list(curve), list(curve.values()), line, marker=".", **style)
        axes.set(xscale="log", yscale="log", xlabel="kernel size", ylabel="ms, drift removed")
        axes.set_title(f"{op} pooling on {shape(rows[0].entry['shape'])}, stride 1")
        axes.set_xticks(list(points), map(str, points), fontsize=8)
        axes.set_xticks([], minor=True)
        _tidy(axes, axes.yaxis, "{x:g}")


def _curve(points: dict[int, Row], mode: str, who: str) -> dict[int, float]:
    """Milliseconds by kernel size, scaled as if the common baseline had always taken as long."""
    columns = figures.entered(list(points.values()))
    key = next((column for column in columns if column.key == who), columns[0]).baseline_key
    baselines = [seconds for row in points.values() if (seconds := row.seconds(mode, key))]
    costs = {size: row.speedup(mode, key, who) for size, row in points.items()}
    return {size: 1e3 * cost * statistics.median(baselines) for size, cost in costs.items() if cost}


def _title(who: str) -> str:
    return {c.key: c.title for c in COLUMNS}.get(who, who.replace("ORT", "ONNX Runtime"))


def _tidy(axes: Axes, axis: Axis, label: str) -> None:
    if axis.get_scale() == "log":
        axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter(label)
    axis.set_minor_formatter(NullFormatter())
    axes.grid(color="0.85", linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)
