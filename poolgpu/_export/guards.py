"""Makes a recorded model fail where an eager call would refuse its operands.

A trace and the ONNX exporters drop assertions, so a guard is a read that is out of range if a rule
is broken. Some GPU runtimes do not check their reads, and there the guard makes float results NaN.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._export.empties import filled
from poolgpu._export.windows import number
from poolgpu._ops.op import Results, packed, unpacked
from poolgpu._platform.recorders import beside
from poolgpu._platform.torch_private import is_tracing

Rule = tuple[Any, str]
"""Whether a rule is broken, and its text. Only a tensor gets a guard. A comparison of sizes is a
tensor in a trace, and is otherwise settled while the call's arguments are checked."""


def holds(broken: Tensor, rule: str) -> Tensor:
    """`[True]`, by ops that fail if any of `broken` is true. `rule` is for a trace's example."""
    # ONNX Runtime's ReduceMax, which `any` becomes, is true of an empty tensor.
    is_kept = (broken.float().sum() == 0).reshape(1)
    if is_tracing() and not operator.index(is_kept):
        raise ArgumentError(rule)
    return is_kept.index_select(0, (~is_kept).long())


def verdict(rules: Iterable[Rule], like: Tensor) -> Tensor | None:
    """What `holds` gives for all the `rules` together, or None if none needs a guard."""
    is_valid = None
    for broken, rule in rules:
        if isinstance(broken, Tensor):
            is_kept = beside(holds(broken, rule), like)
            is_valid = is_kept if is_valid is None else is_valid & is_kept
    return is_valid


def guarded(tensors: Results, is_valid: Tensor | None, otherwise: float = math.nan) -> Any:
    """A tensor or several, made to depend on a `verdict`, so that no tool can drop its guards."""
    if is_valid is None:
        return tensors
    spoiled = [(y, otherwise if y.is_floating_point() else 0) for y in unpacked(tensors)]
    return packed([filled(y, beside(is_valid, y), number(value, y)) for y, value in spoiled])


def enforced(tensors: Results, rules: Iterable[Rule]) -> Any:
    return guarded(tensors, verdict(rules, unpacked(tensors)[0]))


def mask_rule(_: int = 0) -> str:
    """A function, since TorchScript can read no global constant."""
    return (
        "a float mask must hold only 0 and 1. Give `mask == 0` for an additive attention mask, "
        "`weight=` for the weights of a sum or an average, or `mask != 0` to keep each nonzero cell"
    )
