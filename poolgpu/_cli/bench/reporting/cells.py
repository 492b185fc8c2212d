"""How the report writes a time or a ratio."""

from collections.abc import Iterable

from poolgpu._cli.bench.results import NEEDS_ADAPTER, Adoption, ModelTimes, Time, model_speedup
from poolgpu._cli.markdown import figure

MILLISECONDS, MICROSECONDS = 1e3, 1e6


def duration(time: Time, unit: float = MILLISECONDS, is_ours: bool = False) -> str:
    if "missing" in time:
        return "failed" if is_ours and time["missing"] != NEEDS_ADAPTER else "missing"
    return figure(unit * time["seconds"]) if time else ""


def ratio(value: float | None) -> str:
    return f"{figure(value)}x" if value else ""


def model_ratio(times: ModelTimes, adoption: Adoption) -> str:
    found = model_speedup(times, adoption)
    return f"{ratio(found[0])} +-{found[1]:.0%}" if found else "failed"


def pair(cells: Iterable[str]) -> str:
    """Forward, and with backward if there is such a figure."""
    first, second = cells
    return f"{first or '-'} / {second}" if second and (first, second) != ("missing",) * 2 else first


def shape(sides: Iterable[int]) -> str:
    return "x".join(map(str, sides))
