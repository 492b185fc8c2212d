"""The benchmark's results as a picture: speed against torch, times, whole models and the sweep."""

import io
import itertools
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poolgpu._cli.bench.results import (
    ADOPTIONS,
    ENGINES,
    MODES,
    PHASES,
    WITHOUT_TORCH,
    Engine,
    Entry,
    Mode,
    ModelEntry,
    Results,
    baseline,
    engines,
    find,
    groups,
    model_speedup,
    peer_names,
    speedup,
)
from poolgpu._cli.errors import CommandError
from poolgpu._cli.machine import NO_ADAPTER, accelerator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEADLINE = ("small", "large", "reduce", "layout", "beyond")
"""The groups that are drawn against torch, unless the run has none of them."""

_Styles = dict[str, dict[str, Any]]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_BLUE, _SKY, _ORANGE = "#0072B2", "#56B4E9", "#E69F00"
_GREEN, _PINK, _RED = "#009E73", "#CC79A7", "#D55E00"
_ENGINE_STYLES: dict[Engine, dict[str, Any]] = {
    "auto": {"color": _BLUE, "marker": "o", "ms": 7, "zorder": 3},
    "poolgpu": {"color": _ORANGE, "marker": "s", "ms": 5, "zorder": 4},
    "tensor_ops": {"color": _SKY, "marker": "|", "ms": 11, "mew": 2},
}
_PEER_STYLES = [
    {"color": colour, "marker": marker, "ms": 5, "fillstyle": "none", "zorder": 5}
    for colour, marker in zip(
        (_GREEN, _PINK, _RED, "0.3", "k", "0.6", _GREEN, _PINK, _RED, "k"),
        "D^vxP*<>ph",
        strict=True,
    )
]


def image_format(path: Path) -> str:
    """The format that `path` asks for. Raises if it cannot be drawn."""
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError as error:
        raise CommandError("--plot needs matplotlib: pip install matplotlib") from error
    suffix = path.suffix.lower().removeprefix(".") or "png"
    formats = sorted(FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"})  # pgf needs TeX.
    if suffix not in formats:
        raise CommandError(f"--plot cannot write {path}: the formats are {', '.join(formats)}")
    return suffix


def plot(results: Results, file_format: str) -> bytes:
    from matplotlib.figure import Figure

    lacking = [entry for entry in results["workloads"] if entry["group"] in WITHOUT_TORCH]
    entries = [e for e in results["workloads"] if "series" not in e and e not in lacking]
    entries = [entry for entry in entries if entry["group"] in _HEADLINE] or entries
    sweep = [entry for entry in results["workloads"] if "series" in entry]
    models = results.get("models", [])
    # A peer looks the same in both panels.
    peers = sorted(peer_names(entries + lacking), key="torch".__eq__)
    styles: _Styles = {engine: _ENGINE_STYLES[engine] for engine in ENGINES}
    styles |= zip(peers, itertools.cycle(_PEER_STYLES))
    parts: list[tuple[Any, list[Any], float]] = [
        (partial(_speedups, styles), entries, 1.3 + 0.2 * len(entries)),
        (partial(_times, styles), lacking, 1.4 + 0.18 * len(lacking)),
        (_models, models, 1.2 + 0.22 * len(models)),
        (_sweep, sweep, 3.0),
    ]
    parts = [part for part in parts if part[1]]
    heights = [height for *_, height in parts]
    figure = Figure(figsize=(10, 0.5 + sum(heights)), layout="constrained")
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat
    for panel, (draw, data, _) in zip(panels, parts, strict=True):
        draw(panel, data)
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


def _speedups(styles: _Styles, panel: Any, entries: list[Entry]) -> None:
    def over_torch(entry: Entry, mode: Mode, who: str) -> float | None:
        return None if who == "torch" else speedup(entry, mode, who, "torch")

    for axes in _dots(panel, entries, styles, over_torch):
        axes.axvline(1, color="black", linewidth=1)
        axes.set_xlabel("speed over torch's")
        _tidy(axes, axes.xaxis, "{x:g}x")


def _times(styles: _Styles, panel: Any, entries: list[Entry]) -> None:
    def milliseconds(entry: Entry, mode: Mode, who: str) -> float:
        return 1e3 * find(entry, mode, who).get("seconds", 0.0)

    for axes in _dots(panel, entries, styles, milliseconds):
        axes.set_xlabel("ms: further left is faster")
        _tidy(axes, axes.xaxis, "{x:g}")


def _dots(
    panel: Any,
    entries: list[Entry],
    styles: _Styles,
    value: Callable[[Entry, Mode, str], float | None],
) -> tuple["Axes", "Axes"]:
    """A row for each workload, with a dot for everyone who has a `value`, in both modes."""
    left, right = panel.subplots(1, 2, sharex=True, sharey=True)
    for axes, mode in zip((left, right), MODES, strict=True):
        for who, style in styles.items():
            values = [value(entry, mode, who) for entry in entries]
            if rows := [row for row, each in enumerate(values) if each]:
                axes.plot([values[row] for row in rows], rows, ls="", label=_title(who), **style)
        axes.set(xscale="log", title=MODES[mode])
        axes.tick_params(labelsize=9)
    start = 0
    for number, (group, members) in enumerate(groups(entries).items()):
        for axes in (left, right):
            axes.axhspan(
                start - 0.5, start + len(members) - 0.5, color="1" if number % 2 else ".95"
            )
        middle = start + (len(members) - 1) / 2
        right.text(1.01, middle, group, transform=right.get_yaxis_transform(), va="center")
        start += len(members)
    left.set_yticks(range(len(entries)), [entry["name"] for entry in entries])
    left.set_ylim(len(entries) - 0.5, -0.5)
    _legend(panel, left)
    return left, right


def _models(panel: Any, models: list[ModelEntry]) -> None:
    left, right = panel.subplots(1, 2, sharex=True, sharey=True)
    for axes, phase in zip((left, right), PHASES, strict=True):
        for adoption, colour, shift in zip(ADOPTIONS, (_BLUE, _GREEN), (-0.15, 0.15), strict=True):
            points = [
                (found[0], row + shift, found[0] * found[1])
                for row, model in enumerate(models)
                if (found := model_speedup(model["times"][phase], adoption))
            ]
            if points:
                ratios, rows, noise = zip(*points, strict=True)
                axes.errorbar(ratios, rows, xerr=noise, fmt="o", ms=4, color=colour, label=adoption)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(title=phase, xlabel="speed over the plain model's")
        axes.tick_params(labelsize=9)
        _tidy(axes, axes.xaxis, "{x:g}x")
    left.set_yticks(range(len(models)), [model["name"] for model in models])
    left.set_ylim(len(models) - 0.5, -0.5)
    _legend(panel, left)


def _sweep(panel: Any, entries: list[Entry]) -> None:
    ops = list(dict.fromkeys(entry["series"]["op"] for entry in entries))
    for axes, op in zip(
        panel.subplots(1, len(ops), sharey=True, squeeze=False).flat, ops, strict=True
    ):
        points = [entry for entry in entries if entry["series"]["op"] == op]
        for who, colour in (("torch", _RED), ("poolgpu", _ORANGE), ("auto", _BLUE)):
            for mode, line in zip(MODES, ("-", "--"), strict=True):
                if curve := _curve(points, mode, who):
                    label = f"{_title(who)}, {MODES[mode]}"
                    style = {"color": colour, "marker": ".", "label": label}
                    axes.plot(list(curve), list(curve.values()), line, **style)
        shape = "x".join(map(str, points[0]["shape"]))
        axes.set(xscale="log", yscale="log", xlabel="kernel size", ylabel="ms, drift removed")
        axes.set_title(f"{op} pooling on {shape}, stride 1")
        sizes = [entry["series"]["kernel_size"] for entry in points]
        axes.set_xticks(sizes, map(str, sizes), fontsize=8)
        axes.set_xticks([], minor=True)
        _tidy(axes, axes.yaxis, "{x:g}")
    _legend(panel, axes)


def _curve(points: list[Entry], mode: Mode, who: str) -> dict[int, float]:
    """Milliseconds by kernel size, scaled as if the common baseline had always taken as long."""
    engine: Engine = "poolgpu" if who == "poolgpu" else engines(points)[0]
    seconds, baselines = {}, {}
    for entry in points:
        if "seconds" in (common := baseline(entry, mode, engine)):
            size = entry["series"]["kernel_size"]
            baselines[size] = common["seconds"]
            if "seconds" in (time := find(entry, mode, who)):
                seconds[size] = time["seconds"]
    if not seconds:
        return {}
    usual = statistics.median(baselines.values())
    return {size: 1e3 * seconds[size] * usual / baselines[size] for size in seconds}


def _title(who: str) -> str:
    return ENGINES[who] if who in ENGINES else who.replace("ORT", "ONNX Runtime")


def _legend(panel: Any, axes: "Axes") -> None:
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        panel.legend(
            handles, labels, loc="outside lower center", ncols=7, frameon=False, fontsize=8
        )


def _tidy(axes: "Axes", axis: Any, label: str) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    if axis.get_scale() == "log":
        axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter(label)
    axis.set_minor_formatter(NullFormatter())
    axes.grid(color="0.85", linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)
