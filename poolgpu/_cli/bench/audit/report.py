"""The audit's results as Markdown."""

import statistics

from poolgpu._cli.bench.audit.measure import ALLOWANCE, FLOOR, loses, speed
from poolgpu._cli.bench.reporting.figures import Row, ratio
from poolgpu._cli.bench.results import MODES
from poolgpu._cli.markdown import Record, figure, records

_LEGEND = f"""\
torch's or torchvision's time over that of poolgpu's default backend: above 1x, poolgpu wins.
`a / b` is forward, and forward with backward. `allowed` adds {ALLOWANCE * 1e6:.0f} microseconds to
torch's time. A call loses if that is under {FLOOR}x twice, and its second, longer timing counts."""


def report(rows: list[Row]) -> str:
    families = {name: [row for row in rows if row.group == name] for name in _groups(rows)}
    means = [_means(name, members) for name, members in (families | {"all": rows}).items()]
    losses = [(row, mode) for row in rows for mode in MODES if loses(row, mode)]
    losses.sort(key=lambda loss: speed(loss[0], loss[1], ALLOWANCE) or 0)
    listed = records([_loss(*each) for each in losses], 2) if losses else "None."
    return "\n\n".join([_LEGEND, records(means, 1), "### Calls that lose", listed])


def _groups(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(row.group for row in rows))


def _means(name: str, rows: list[Row]) -> Record:
    def cells(mode: str) -> Record:
        plain, allowed = ([s for r in rows if (s := speed(r, mode, a))] for a in (0, ALLOWANCE))
        return {
            "geometric mean": ratio(statistics.geometric_mean(plain) if plain else None),
            "mean, allowed": ratio(statistics.geometric_mean(allowed) if allowed else None),
            "worst, allowed": ratio(min(allowed, default=None)),
            "losses": str(sum(loses(row, mode) for row in rows)),
        }

    forward, with_backward = map(cells, MODES)
    pairs = {title: f"{forward[title]} / {with_backward[title]}" for title in forward}
    return {"family": name, "calls": str(len(rows))} | pairs


def _loss(row: Row, mode: str) -> Record:
    times = {f"{who}, ms": figure(1e3 * (row.seconds(mode, who) or 0)) for who in ("auto", "torch")}
    allowed = ratio(speed(row, mode, ALLOWANCE))
    return {"call": row.name, "step": MODES[mode]} | times | {"allowed": allowed}
