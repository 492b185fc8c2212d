"""The calls that the benchmark times, each as poolgpu and its peers spell it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import torch.nn.functional as F
from torch import Tensor

import poolgpu
from poolgpu import functional as P

Function = Callable[..., Any]
"""Takes a workload's inputs, and gives a tensor or a list of them."""
SUM_NOISE = 1e-5
"""The error of a float32 sum, as a share of the largest value."""
_PLANE = [2, 3]


class Node(NamedTuple):
    """One ONNX operator. It takes the result of the node before it, and then its `constant`."""

    op_type: str
    attributes: dict[str, Any]
    constant: float | list[int] | None = None


Graph = tuple[Node, ...]


class Filter(NamedTuple):
    """An odd window at stride 1 on the last `rank` axes, which is what image libraries have."""

    op: str
    rank: int
    kernel: int
    padding: int
    count_include_pad: bool = True
    footprint: Tensor | None = None
    q: float = 0.5

    @property
    def is_separable(self) -> bool:
        return self.op in ("max", "min", "avg") and self.footprint is None


@dataclass(frozen=True, eq=False)
class Call:
    """One computation. `reference` is given float64 inputs, and does not use poolgpu."""

    text: str
    ours: Function
    theirs: Function
    """The call in torch, or `not_in_torch`."""
    reference: Function
    graphs: tuple[Graph, ...] = ()
    """The ways to say it in ONNX."""
    filter: Filter | None = None
    rewrites: dict[str, Function] = field(default_factory=dict)
    """For a call that torch has no function for: other ways than `theirs` to write it."""
    resident: Function | None = None
    """What the shaders run in place of `ours`, if they are to keep tensors on the device."""
    rivals: dict[str, dict[str, Function]] = field(default_factory=dict)
    """More peers that take tensors and have a backward: for each, its ways by name."""
    agreed: tuple[Any, ...] = (...,)
    """The index of the part of the result in which peers compute the same thing as poolgpu."""
    noise: float = SUM_NOISE
    """How far poolgpu may be from the reference, as a share of the largest value."""


def not_in_torch(*inputs: Tensor) -> NoReturn:
    """Stands for `theirs` in a call that has other peers than torch, or none."""
    raise NotImplementedError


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
    counts_padding = bool(options.get("count_include_pad", True))
    if op == "avg":
        attributes["count_include_pad"] = int(counts_padding)
    if "dilation" in options:
        attributes["dilations"] = [options["dilation"]] * rank
    is_filter = stride == 1 and kernel % 2 == 1 and "dilation" not in options
    text = f"{op} {rank}d {kernel}/{stride}/{padding}"
    return Call(
        ", ".join([text, *(f"{key}={value}" for key, value in options.items())]),
        *_twins(name, kernel, stride, padding, **options),
        reference=axis_by_axis,
        graphs=((Node("MaxPool" if op == "max" else "AveragePool", attributes),),),
        filter=Filter(op, rank, kernel, padding, counts_padding) if is_filter else None,
    )


def lp(p: int, kernel: int, stride: int, whole: bool = False) -> Call:
    """Lp pooling in 2d, perhaps of `whole` planes.

    ONNX's agrees with torch's for an even `p` or a positive input.
    """
    ours, theirs = _twins("lp_pool2d", p, kernel, stride)
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2}
    power = Node("Pow", {}, float(p))
    root = Node("Sqrt", {}) if p == 2 else Node("Pow", {}, 1 / p)
    graphs: list[Graph] = [
        (Node("LpPool", {"p": p, **window}),),
        (power, Node("AveragePool", window), Node("Mul", {}, float(kernel**2)), root),
    ]
    if whole:
        graphs += [(Node("GlobalLpPool", {"p": p}),), (power, Node("ReduceSum", {}, _PLANE), root)]
    return Call(f"Lp 2d {kernel}/{stride}/0, p={p}", ours, theirs, theirs, tuple(graphs))


def adaptive(op: str, size: int, side: int) -> Call:
    """Adaptive pooling in 2d. ONNX has none, so `size` must divide the input's `side`."""
    ours, theirs = _twins(f"adaptive_{op}_pool2d", size)
    graphs = sliding(op, 2, side // size, side // size, 0).graphs
    if size == 1:
        pool, reduce = ("MaxPool", "ReduceMax") if op == "max" else ("AveragePool", "ReduceMean")
        graphs = (Node(f"Global{pool}", {}),), (Node(reduce, {}, _PLANE),)
    return Call(f"adaptive {op} 2d to {size}", ours, theirs, theirs, graphs)


def erosion(kernel: int) -> Call:
    """Min pooling of a bool mask, which torch can only max pool, and only as floats."""
    padding = kernel // 2
    largest = sliding("max", 2, kernel, 1, padding)

    def shifted(x: Tensor) -> Tensor:
        x = F.pad(x, [padding] * 4, value=True)
        for axis in (2, 3):
            x = functools.reduce(Tensor.logical_and, x.unfold(axis, kernel, 1).unbind(-1))
        return x

    return Call(
        f"min 2d {kernel}/1/{padding}",
        lambda x: P.min_pool2d(x, kernel, 1, padding),
        lambda x: -largest.theirs(-x.float()),
        lambda x: -largest.reference(-x.double()),
        filter=Filter("min", 2, kernel, padding),
        rewrites={
            "max_pool2d, an axis at a time": lambda x: -largest.reference(-x.float()),
            "logical_and of shifted slices": shifted,
        },
    )


def median(kernel: int) -> Call:
    """A median filter, against `unfold` and `median`."""

    def windows(x: Tensor) -> Tensor:
        return x.unfold(2, kernel, 1).unfold(3, kernel, 1).flatten(-2)

    def unfolded(x: Tensor) -> Tensor:
        return windows(x).median(-1).values

    return Call(
        f"median 2d {kernel}/1/0",
        lambda x: P.median_pool2d(x, kernel, 1),
        unfolded,
        unfolded,
        filter=Filter("median", 2, kernel, 0),
        rewrites={"kthvalue": lambda x: windows(x).kthvalue(kernel**2 // 2 + 1).values},
    )


def masked_average(kernel: int) -> Call:
    """The mean of the cells under a mask, against two averages and a division."""
    padding = kernel // 2
    mean = sliding("avg", 2, kernel, 1, padding)

    def quotient(pool: Function) -> Function:
        return lambda x, mask: pool(x * mask) / pool(mask.to(x.dtype))

    def unfolded_sum(x: Tensor) -> Tensor:
        return F.pad(x, [padding] * 4).unfold(2, kernel, 1).sum(-1).unfold(3, kernel, 1).sum(-1)

    return Call(
        f"masked {mean.text}",
        lambda x, mask: P.avg_pool2d(x, kernel, 1, padding, mask=mask),
        quotient(mean.theirs),
        quotient(mean.reference),
        rewrites={
            "avg_pool2d, an axis at a time": quotient(mean.reference),
            "unfold and sum, an axis at a time": quotient(unfolded_sum),
        },
    )


def same_max() -> Call:
    """Max 3/2 with `"same"` padding on even sides, against `pad` and `max_pool2d`."""

    def padded(x: Tensor) -> Tensor:
        return F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-math.inf), 3, 2)

    return Call(
        "max 2d 3/2/same",
        lambda x: P.max_pool2d(x, 3, 2, "same"),
        padded,
        padded,
        rewrites={"ceil_mode": lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True)},
    )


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

    return replace(call, resident=ours)
