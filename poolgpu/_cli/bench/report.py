"""The benchmark's results as Markdown."""

from collections.abc import Iterator

from poolgpu._cli.bench.results import (
    MODES,
    Entry,
    Mode,
    Results,
    Time,
    copy_share,
    failures,
    groups,
    mean,
    relative_cost,
    speedup,
    timed_peers,
)
from poolgpu._cli.markdown import figure, table

_LEGEND = """\
Times are medians in ms, from torch tensor to torch tensor with all transfers.

- A peer's column has its time and, in brackets, that time over poolgpu's: above 1x, poolgpu wins.
- `kernel` is the shaders' time alone. `of copy` is one read of the inputs and one write of the
  results in that time, as a share of a copy shader's {bandwidth} GB/s.
- `cost` is poolgpu's time per input cell over the baseline's: lower is better.
- ORT is ONNX Runtime, which has no backward. NCHW is its WebGPU provider without the transposes
  that it adds by default."""


def report(results: Results) -> str:
    parts = [_LEGEND.format(bandwidth=figure(results["copy_bytes_per_second"] / 1e9))]
    for group, entries in groups(results["workloads"]).items():
        for mode, title in MODES.items():
            if rows := [entry for entry in entries if mode in entry["times"]]:
                parts += [f"### {group}, {title}", _details(results, rows, mode)]
    for title, notes in (("Missing peers", _missing(results)), ("Failures", failures(results))):
        if notes:
            parts += [f"### {title}", "\n".join(f"- {note}" for note in notes)]
    for title, labels, extreme, summary in (
        ("Peer time over poolgpu's", ["group", "peer"], "least", list(_speedups(results))),
        ("poolgpu's time over its baseline's", ["group"], "most", list(_costs(results))),
    ):
        if summary:
            header = [*labels, "forward", extreme, "with backward", extreme]
            heading = f"### {title}: geometric mean and {extreme}"
            parts += [heading, table(header, summary, len(labels))]
    return "\n\n".join(parts)


def one_line(entry: Entry) -> str:
    """The gist of one workload, for the progress display."""
    parts = []
    for mode, times in entry["times"].items():
        if "missing" in times["poolgpu"]:
            parts.append(f"{MODES[mode]} FAILED")
            continue
        ratio = speedup(entry, mode, "torch")
        against = f" ({_times(ratio)} torch's speed)" if ratio else ""
        parts.append(f"{MODES[mode]} {_ms(times['poolgpu'])} ms{against}")
    return ", ".join(parts)


def _details(results: Results, entries: list[Entry], mode: Mode) -> str:
    peers = list(dict.fromkeys(name for e in entries for name in e["times"][mode]["peers"]))
    has_baseline = any("baseline" in entry["times"][mode] for entry in entries)
    header = ["workload", "call", "shape", "poolgpu", "kernel", "of copy", *peers]
    rows = []
    for entry in entries:
        times = entry["times"][mode]
        ours, share = times["poolgpu"], copy_share(results, times)
        row = [entry["name"], entry["call"], "x".join(map(str, entry["shape"]))]
        if "missing" in ours:
            row += ["failed", "", ""]
        else:
            row += [
                _ms(ours),
                figure(1e3 * ours["kernel_seconds"]),
                f"{share:.0%}" if share else "",
            ]
        for peer in peers:
            ratio = speedup(entry, mode, peer)
            row.append(_ms(times["peers"].get(peer)) + (f" ({_times(ratio)})" if ratio else ""))
        if has_baseline:
            name = entry["baseline"]["name"] if "baseline" in times else ""
            row += [name, _ms(times.get("baseline")), _times(relative_cost(entry, mode))]
        rows.append(row)
    return table(header + ["baseline", "its time", "cost"] * has_baseline, rows, text_columns=3)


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


def _speedups(results: Results) -> Iterator[list[str]]:
    sets = groups(results["workloads"])
    if "small" in sets and "large" in sets:
        pair = {name: sets[name] for name in ("small", "large")}
        sets = pair | {"small and large": sets["small"] + sets["large"]} | sets
    for group, entries in sets.items():
        # Workloads that only have a baseline have no peers, and so are not counted as left out.
        entries = [entry for entry in entries if _has_peers_or_failed(entry)]
        for peer in timed_peers(entries, "forward"):
            row = [group, peer]
            for mode in MODES:
                row += _summary([speedup(entry, mode, peer) for entry in entries], worst=0)
            yield row


def _costs(results: Results) -> Iterator[list[str]]:
    for group, entries in groups(results["workloads"]).items():
        if entries := [entry for entry in entries if "baseline" in entry]:
            row = [group]
            for mode in MODES:
                row += _summary([relative_cost(entry, mode) for entry in entries], worst=-1)
            yield row


def _has_peers_or_failed(entry: Entry) -> bool:
    times = entry["times"]["forward"]
    return bool(times["peers"]) or "missing" in times["poolgpu"]


def _summary(ratios: list[float | None], worst: int) -> list[str]:
    """The mean, which says so if it leaves workloads out, and the ratio at the `worst` end."""
    known = sorted(ratio for ratio in ratios if ratio)
    if not known:
        return ["", ""]
    count = f" ({len(known)} of {len(ratios)})" if len(known) < len(ratios) else ""
    return [_times(mean(known)) + count, _times(known[worst])]


def _ms(time: Time | None) -> str:
    if time is None:
        return ""
    return figure(1e3 * time["seconds"]) if "seconds" in time else "missing"


def _times(ratio: float | None) -> str:
    return f"{figure(ratio)}x" if ratio else ""
