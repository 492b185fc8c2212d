"""Makes a recorded model fail where an eager call would refuse a tensor for its values.

A trace and the ONNX exporters drop assertions, so a guard is a read that is out of range if a rule
is broken. Some GPU runtimes do not check their reads, and there the guard makes float results NaN.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from poolgpu._core.op import packed, unpacked
from poolgpu._errors import ArgumentError
from poolgpu._torch.export.empties import filled
from poolgpu._torch.export.windows import number
from poolgpu._torch_private import is_tracing


def holds(broken: Tensor, rule: str) -> Tensor:
    """`[True]`, by ops that fail if any of `broken` is true. `rule` is for a trace's example."""
    # ONNX Runtime's ReduceMax, which `any` becomes, is true of an empty tensor.
    is_kept = (broken.float().sum() == 0).reshape(1)
    if is_tracing() and not operator.index(is_kept):
        raise ArgumentError(rule)
    return is_kept.index_select(0, (~is_kept).long())


def guarded(results: Any, is_valid: Tensor) -> Any:
    """`results`, made to depend on what `holds` gave, so that no tool can drop the guard."""
    spoiled = [number(math.nan if y.is_floating_point() else 0, y) for y in unpacked(results)]
    pairs = zip(unpacked(results), spoiled, strict=True)
    return packed([filled(y, is_valid, value) for y, value in pairs])


def not_binary(x: Tensor) -> Tensor:
    """Where `x` is neither 0 nor 1. TorchScript compiles this too."""
    x = x if x.dtype == torch.float64 else x.float()
    return ~((x == 0) | (x == 1))


def mask_rule() -> str:
    """It is a function, since TorchScript cannot read a global string."""
    return (
        "a float mask must hold only 0 and 1. Give `mask == 0` for an additive attention mask, or "
        "`mask != 0` to keep every nonzero cell. For a weighted mean, divide the sum of "
        "`weights * input` by the sum of `weights`"
    )
