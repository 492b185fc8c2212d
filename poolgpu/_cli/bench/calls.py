"""The calls that the benchmark times, each as poolgpu, torch and ONNX spell it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

import poolgpu
from poolgpu import functional as P

Function = Callable[..., Any]
"""Takes a workload's inputs, and gives a tensor or a list of them."""


class Node(NamedTuple):
    """One ONNX operator."""

    op_type: str
    attributes: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Call:
    """One computation. `reference` is given float64 inputs, and uses torch alone."""

    text: str
    ours: Function
    theirs: Function
    reference: Function
    node: Node | None = None


def _twins(name: str, *args: Any, **kwargs: Any) -> tuple[Function, Function]:
    """poolgpu's and torch's function of that name, with all arguments but the input."""
    ours, theirs = getattr(P, name), getattr(F, name)
    return lambda x: ours(x, *args, **kwargs), lambda x: theirs(x, *args, **kwargs)


def sliding(op: str, rank: int, kernel: int, stride: int, padding: int, **options: int) -> Call:
    """Max or average pooling with the same window on every axis."""
    name = f"{op}_pool{rank}d"

    def axis_by_axis(x: Tensor) -> Tensor:
        # A window costs the sum of its sides and not their product. Ties break as they do in one
        # call only if the last axis goes first.
        for axis in reversed(range(rank)):
            window = [[1] * rank, [1] * rank, [0] * rank]
            for values, value in zip(window, (kernel, stride, padding), strict=True):
                values[axis] = value
            x = getattr(F, name)(x, *window, **options)
        return x

    attributes: dict[str, Any] = {
        "kernel_shape": [kernel] * rank,
        "strides": [stride] * rank,
        "pads": [padding] * 2 * rank,
    }
    if op == "avg":
        attributes["count_include_pad"] = int(options.get("count_include_pad", True))
    if "dilation" in options:
        attributes["dilations"] = [options["dilation"]] * rank
    text = f"{op} {rank}d {kernel}/{stride}/{padding}"
    return Call(
        ", ".join([text, *(f"{key}={value}" for key, value in options.items())]),
        *_twins(name, kernel, stride, padding, **options),
        reference=axis_by_axis,
        node=Node("MaxPool" if op == "max" else "AveragePool", attributes),
    )


def lp(p: int, kernel: int, stride: int) -> Call:
    """Lp pooling in 2d. ONNX's agrees with torch's for an even `p` or a positive input."""
    ours, theirs = _twins("lp_pool2d", p, kernel, stride)
    node = Node("LpPool", {"p": p, "kernel_shape": [kernel] * 2, "strides": [stride] * 2})
    return Call(f"Lp 2d {kernel}/{stride}/0, p={p}", ours, theirs, theirs, node)


def adaptive(op: str, size: int, node: Node) -> Call:
    """Adaptive pooling in 2d. ONNX has none, so `node` is what an export would hold."""
    ours, theirs = _twins(f"adaptive_{op}_pool2d", size)
    return Call(f"adaptive {op} 2d to {size}", ours, theirs, theirs, node)


def erosion(kernel: int) -> Call:
    """Min pooling of a bool mask, against max pooling of its negative as floats."""
    padding = kernel // 2
    largest = sliding("max", 2, kernel, 1, padding)
    return Call(
        f"min 2d {kernel}/1/{padding}",
        lambda x: P.min_pool2d(x, kernel, 1, padding),
        lambda x: -largest.theirs(-x.float()),
        lambda x: -largest.reference(-x.double()),
    )


def median(kernel: int) -> Call:
    """A median filter, against `unfold` and `median`."""

    def unfolded(x: Tensor) -> Tensor:
        return x.unfold(2, kernel, 1).unfold(3, kernel, 1).flatten(-2).median(-1).values

    text = f"median 2d {kernel}/1/0"
    return Call(text, lambda x: P.median_pool2d(x, kernel, 1), unfolded, unfolded)


def masked_average(kernel: int) -> Call:
    """The mean of the cells under a mask, against two averages and a division."""
    padding = kernel // 2
    mean = sliding("avg", 2, kernel, 1, padding)

    def quotient(pool: Function) -> Function:
        return lambda x, mask: pool(x * mask) / pool(mask.to(x.dtype))

    return Call(
        f"masked {mean.text}",
        lambda x, mask: P.avg_pool2d(x, kernel, 1, padding, mask=mask),
        quotient(mean.theirs),
        quotient(mean.reference),
    )


def same_max() -> Call:
    """Max 3/2 with `"same"` padding on even sides, against `pad` and `max_pool2d`."""

    def padded(x: Tensor) -> Tensor:
        return F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-math.inf), 3, 2)

    return Call("max 2d 3/2/same", lambda x: P.max_pool2d(x, 3, 2, "same"), padded, padded)


def chain(step: Call, length: int, keeps: int | None = None) -> Call:
    """`step` applied `length` times over. It `keeps` the last so many results, or all."""

    def repeated(function: Function) -> Function:
        def run(x: Tensor) -> list[Tensor]:
            levels = [x]
            for _ in range(length):
                levels.append(function(levels[-1]))
            return levels[-(keeps or length) :]

        return run

    functions = repeated(step.ours), repeated(step.theirs), repeated(step.reference)
    return Call(f"{length} times {step.text}", *functions)


def resident(call: Call) -> Call:
    """A `chain` whose input is sent to the device once. The results that it keeps are read back."""

    def ours(x: Tensor) -> list[Tensor]:
        return [level.to_torch() for level in call.ours(poolgpu.to_device(x))]

    return replace(call, ours=ours)
