"""The number of sliding windows along an axis, and the padding that each name stands for.

Eager calls, the exporters and TorchScript all run these functions. So they keep to TorchScript's
subset of Python, and never branch on a size, which may be a `SymInt` or a tensor of a trace.
"""

from poolgpu._platform.recorders import larger, smaller


def output_size(
    size: int, span: int, stride: int, begin: int, end: int, sizing: str, has_mode: bool
) -> int:
    """An `Axis.out` under a `Sizing`. With a padding mode, the padding's cells are real."""
    # A window may start up to `size + slack` cells after the first one.
    slack = begin + end - span
    if sizing.startswith("same"):
        slack = -1
    elif sizing == "ceil":
        # One more window may overhang, unless it would start in plain end padding. ONNX allows
        # so much padding that several start there, and drops only the last of those.
        last_real = begin - 1 + (end if has_mode else 0)
        slack = smaller(slack + stride - 1, larger(last_real, slack - 1))
    return (size + slack) // stride + 1


def same_padding(size: int, span: int, stride: int, sizing: str) -> tuple[int, int]:
    """The cells before and after an axis that give it `ceil(size / stride)` windows."""
    total = larger(span - 1 - (size - 1) % stride, 0)
    begin = (total + 1) // 2 if sizing == "same_lower" else total // 2
    return begin, total - begin


def causal_padding(span: int) -> tuple[int, int]:
    """The cells before and after an axis with which each window ends at its own cell."""
    return span - 1, 0
