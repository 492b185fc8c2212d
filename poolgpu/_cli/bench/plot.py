"""The benchmark's results as a picture: speed against peers, and the sweep."""

import io
import itertools
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poolgpu._cli.bench.results import (
    MODES,
    Entry,
    Mode,
    Results,
    groups,
    speedup,
    timed_peers,
)
from poolgpu._cli.errors import CommandError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEADLINE = ("small", "large", "reduce", "layout", "beyond")
"""The groups that are drawn, unless the run has none of them."""

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_BLUE, _ORANGE, _GREEN, _PINK, _RED = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00"
_PEER_STYLES = [(_RED, "o"), (_GREEN, "s"), (_PINK, "D"), (_ORANGE, "^"), ("0.3", "v"), ("k", "P")]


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

    entries = [entry for entry in results["workloads"] if "series" not in entry]
    entries = [entry for entry in entries if entry["group"] in _HEADLINE] or entries
    sweep = [entry for entry in results["workloads"] if "series" in entry]
    heights = [1.3 + 0.2 * len(entries)] * bool(entries) + [3.0] * bool(sweep)
    figure = Figure(figsize=(10, 0.5 + sum(heights)), layout="constrained")
    panels = iter(figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat)
    if entries:
        _speedups(next(panels), entries)
    if sweep:
        _sweep(next(panels), sweep)
    adapter = results["adapter"]
    kind = "a software adapter" if adapter["kind"] == "software" else adapter["backend"]
    figure.suptitle(
        f"poolgpu on {adapter['name']}, {kind}; {results['host']['cores']} cores; "
        "transfers included",
        fontweight="bold",
    )
    image = io.BytesIO()
    figure.savefig(image, format=file_format, dpi=130)
    return image.getvalue()


def _speedups(panel: Any, entries: list[Entry]) -> None:
    styles = dict(zip(timed_peers(entries, "forward"), itertools.cycle(_PEER_STYLES)))
    left, right = panel.subplots(1, 2, sharex=True, sharey=True)
    for axes, mode in zip((left, right), MODES, strict=True):
        for peer, (colour, marker) in styles.items():
            ratios = [speedup(entry, mode, peer) for entry in entries]
            rows = [row for row, ratio in enumerate(ratios) if ratio]
            axes.plot([ratios[row] for row in rows], rows, marker, ms=5, color=colour, label=peer)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(xscale="log", title=MODES[mode])
        axes.set_xlabel("peer time / poolgpu time\n(right of 1x, poolgpu is faster)")
        axes.tick_params(labelsize=9)
        _tidy(axes, axes.xaxis, "{x:g}x")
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
    if styles:
        handles, labels = left.get_legend_handles_labels()
        labels = [label.replace("ORT", "ONNX Runtime") for label in labels]
        panel.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)


def _sweep(panel: Any, entries: list[Entry]) -> None:
    ops = list(dict.fromkeys(entry["series"]["op"] for entry in entries))
    for axes, op in zip(
        panel.subplots(1, len(ops), sharey=True, squeeze=False).flat, ops, strict=True
    ):
        points = [entry for entry in entries if entry["series"]["op"] == op]
        for who, colour in (("torch", _RED), ("poolgpu", _BLUE)):
            for mode, line in zip(MODES, ("-", "--"), strict=True):
                if curve := _curve(points, mode, who):
                    style = {"color": colour, "marker": ".", "label": f"{who}, {MODES[mode]}"}
                    axes.plot(list(curve), list(curve.values()), line, **style)
        shape = "x".join(map(str, points[0]["shape"]))
        axes.set(xscale="log", yscale="log", xlabel="kernel size", ylabel="ms, drift removed")
        axes.set_title(f"{op} pooling on {shape}, stride 1")
        sizes = [entry["series"]["kernel_size"] for entry in points]
        axes.set_xticks(sizes, map(str, sizes), fontsize=8)
        axes.set_xticks([], minor=True)
        _tidy(axes, axes.yaxis, "{x:g}")
        if axes.lines:
            axes.legend(frameon=False, fontsize=8, loc="upper right")


def _curve(points: list[Entry], mode: Mode, who: str) -> dict[int, float]:
    """Milliseconds by kernel size, scaled as if the common baseline had always taken as long."""
    seconds, baselines = {}, {}
    for entry in points:
        times = entry["times"].get(mode)
        if times and "seconds" in times.get("baseline", {}):
            size = entry["series"]["kernel_size"]
            baselines[size] = times["baseline"]["seconds"]
            time = times["poolgpu"] if who == "poolgpu" else times["peers"].get(who, {})
            if "seconds" in time:
                seconds[size] = time["seconds"]
    if not seconds:
        return {}
    usual = statistics.median(baselines.values())
    return {size: 1e3 * seconds[size] * usual / baselines[size] for size in seconds}


def _tidy(axes: "Axes", logarithmic: Any, label: str) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    logarithmic.set_major_locator(LogLocator(subs=(1, 3)))
    logarithmic.set_major_formatter(label)
    logarithmic.set_minor_formatter(NullFormatter())
    axes.grid(color="0.85", linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)
