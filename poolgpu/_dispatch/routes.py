"""A call outside Dynamo: torch's own op when exporting, and otherwise the primitives."""

from torch import Tensor

from poolgpu._dispatch import export
from poolgpu._dispatch.autocast import autocasting, cast
from poolgpu._dispatch.export import Sizing, exporting
from poolgpu._ops import calls
from poolgpu._reducers import Divisor, Norm, Numbering, Pick
from poolgpu._window import Window


def select(
    backend: str,
    x: Tensor,
    window: Window,
    pick: Pick,
    mask: Tensor | None,
    starts: Tensor | None,
    numbering: Numbering | None,
    sizing: Sizing,
    samples: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    if exporting():
        return export.select(x, window, pick, mask, numbering, sizing, samples)
    if autocasting(x):
        x = cast(x, _pooling_op("max", window, sizing, numbering is not None))
    return calls.select(backend, x, window, pick, mask, starts, numbering)


def total(
    backend: str, x: Tensor, window: Window, divisor: Divisor, mask: Tensor | None, sizing: Sizing
) -> Tensor:
    if exporting():
        return export.total(x, window, divisor, mask, sizing)
    if autocasting(x):
        x = cast(x, _pooling_op("avg", window, sizing))
    return calls.total(backend, x, window, divisor, mask)


def norm(
    backend: str,
    x: Tensor,
    window: Window,
    norm: Norm,
    mask: Tensor | None,
    exponent: Tensor | None,
    sizing: Sizing,
) -> Tensor:
    if exporting():
        return export.norm(x, window, norm, mask, exponent, sizing)
    if autocasting(x):
        x = cast(x, "pow.Tensor_Scalar", _pooling_op("avg", window, sizing))
    return calls.norm(backend, x, window, norm, mask, exponent)


def unpool(backend: str, x: Tensor, indices: Tensor, size: int, channels_last: bool) -> Tensor:
    if exporting():
        return export.unpool(x, indices, size)
    if autocasting(x):
        x = cast(x, "max_unpool2d")
    return calls.unpool(backend, x, indices, size, channels_last)


def _pooling_op(reducer: str, window: Window, sizing: Sizing, indices: bool = False) -> str:
    """The name of the aten op that torch would pool with, which need not exist at this rank."""
    name = f"{reducer}_pool{len(window.axes)}d"
    if window.placement == "listed":
        return f"fractional_{name}"
    if window.placement == "adaptive" or sizing == "global":
        return f"adaptive_{name}"
    return f"{name}_with_indices" if indices else name
