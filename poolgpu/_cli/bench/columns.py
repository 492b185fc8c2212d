"""The backends that the benchmark times. A line here is measured, stored, reported and drawn."""

from dataclasses import dataclass
from typing import Any, Literal

from poolgpu._engines.registry import Backend

Style = dict[str, Any]
"""Keywords for matplotlib's `plot`. The colours are Okabe and Ito's, for colour-blind readers."""


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    backend: Backend
    key: str
    """The key of its time in the JSON, which must never change."""
    style: Style
    baseline_key: str = ""
    """With one, it is also timed on each workload's baseline, and appears in the summary."""
    only_on: Literal["cpu", "accelerator"] | None = None
    may_refuse: bool = False
    """Whether a `DeviceError` means that it does not serve the workload, which is no failure."""


_DOT: Style = {"color": "#0072B2", "marker": "o", "ms": 7, "zorder": 3}
_SQUARE: Style = {"color": "#E69F00", "marker": "s", "ms": 5, "zorder": 4}
_BAR: Style = {"color": "#56B4E9", "marker": "|", "ms": 11, "mew": 2}
_STAR: Style = {"color": "#E69F00", "marker": "*", "ms": 8, "zorder": 4}

AUTO = Column("auto", "auto", "auto", _DOT, "auto_baseline")
# The shaders would fetch an accelerator's tensors to the host, and their time would be only that.
SHADERS = Column("shaders", "webgpu", "poolgpu", _SQUARE, "baseline", only_on="cpu")
TRITON = Column("triton", "triton", "triton", _STAR, "triton_baseline", "accelerator", True)
COLUMNS = [AUTO, SHADERS, TRITON, Column("tensor ops", "torch", "tensor_ops", _BAR)]
