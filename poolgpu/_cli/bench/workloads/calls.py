"""A call as poolgpu and its peers spell it, and the calls that torch has a function for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

import poolgpu
from poolgpu import functional as P
from poolgpu._cli.bench.workloads import inputs, references

Function = Callable[..., Any]
"""Takes a workload's inputs, and gives a tensor or a list of them."""
Index = tuple[slice | EllipsisType, ...]
SUM_NOISE = 1e-5
"""The error of a float32 sum, as a share of the largest value."""
_PLANE = [2, 3]


class Node(NamedTuple):
    """One ONNX operator. It takes the result of the node before it, and then its `constant`."""

    op_type: str
    attributes: dict[str, int | list[int]]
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


@dataclass(frozen=True, eq=False)
class Call:
    """One computation. Each spelling that it has brings in the peers that can run that spelling."""

    text: str
    ours: Function
    reference: Function
    """Gives the right answer from float64 inputs, without poolgpu."""
    theirs: Function | None = None
    """What a user of torch would write first."""
    rewrites: dict[str, Function] = field(default_factory=dict)
    """Other ways to write it in torch, by name."""
    by_hand: dict[str, Function] = field(default_factory=dict)
    """Ways to write it in torch, by name, that are timed only on an accelerator."""
    other_peers: dict[str, dict[str, Function]] = field(default_factory=dict)
    """More peers that take tensors and have a backward: for each, its ways by name."""
    graphs: tuple[Graph, ...] = ()
    """The ways to write it in ONNX."""
    filter: Filter | None = None
    resident: Function | None = None
    """What the shaders run in place of `ours`, if they are to keep tensors on the device."""
    agreed: Index = (...,)
    """The part of the result in which peers compute the same thing as poolgpu."""
    noise: float = SUM_NOISE
    """How far poolgpu may be from the reference, as a share of the largest value."""
    repeat: inputs.Repeat = inputs.repeated


def drop_in(text: str, name: str, *args: object, **kwargs: object) -> Call:
    """poolgpu's function of that name against torch's, with all arguments but the input."""

    def bound(function: Function) -> Function:
        return lambda x: function(x, *args, **kwargs)

    theirs = bound(getattr(F, name))
    return Call(text, bound(getattr(P, name)), reference=theirs, theirs=theirs)


def sliding(op: str, rank: int, kernel: int, stride: int, padding: int, **options: int) -> Call:
    """Max or average pooling with the same window on every axis."""
    name, window = f"{op}_pool{rank}d", (kernel, stride, padding)
    text = f"{op} {rank}d {kernel}/{stride}/{padding}"
    text += "".join(f", {key}={value}" for key, value in options.items())
    counts_padding = bool(options.get("count_include_pad", True))
    node = Node("MaxPool" if op == "max" else "AveragePool", _onnx_window(rank, kernel, stride))
    node.attributes["pads"] = [padding] * 2 * rank
    if op == "avg":
        node.attributes["count_include_pad"] = int(counts_padding)
    if "dilation" in options:
        node.attributes["dilations"] = [options["dilation"]] * rank
    is_filter = stride == 1 and kernel % 2 == 1 and "dilation" not in options
    return replace(
        drop_in(text, name, *window, **options),
        reference=lambda x: references.axis_by_axis(x, name, window, **options),
        graphs=((node,),),
        filter=Filter(op, rank, kernel, padding, counts_padding) if is_filter else None,
    )


def lp(p: int, kernel: int, stride: int, is_global: bool = False) -> Call:
    """Lp pooling in 2d. ONNX's agrees with torch's for an even `p` or a positive input."""
    window = _onnx_window(2, kernel, stride)
    power = Node("Pow", {}, float(p))
    root = Node("Sqrt", {}) if p == 2 else Node("Pow", {}, 1 / p)
    graphs: list[Graph] = [
        (Node("LpPool", {"p": p, **window}),),
        (power, Node("AveragePool", window), Node("Mul", {}, float(kernel**2)), root),
    ]
    if is_global:
        graphs += [(Node("GlobalLpPool", {"p": p}),), (power, Node("ReduceSum", {}, _PLANE), root)]
    call = drop_in(f"Lp 2d {kernel}/{stride}/0, p={p}", "lp_pool2d", p, kernel, stride)
    return replace(call, graphs=tuple(graphs))


def adaptive(op: str, size: int, side: int) -> Call:
    """Adaptive pooling in 2d. ONNX has none, so `size` must divide the input's `side`."""
    graphs = sliding(op, 2, side // size, side // size, 0).graphs
    if size == 1:
        pool, reduce = ("MaxPool", "ReduceMax") if op == "max" else ("AveragePool", "ReduceMean")
        graphs = (Node(f"Global{pool}", {}),), (Node(reduce, {}, _PLANE),)
    call = drop_in(f"adaptive {op} 2d to {size}", f"adaptive_{op}_pool2d", size)
    return replace(call, graphs=graphs)


def _onnx_window(rank: int, kernel: int, stride: int) -> dict[str, int | list[int]]:
    return {"kernel_shape": [kernel] * rank, "strides": [stride] * rank}


def chain(call: Call, length: int, keeps: int | None = None) -> Call:
    """`call` applied `length` times over. It returns the last `keeps` results, or all."""

    def repeated(function: Function) -> Function:
        def run(x: Tensor) -> list[Tensor]:
            levels = [x]
            for _ in range(length):
                levels.append(function(levels[-1]))
            return levels[-(keeps or length) :]

        return run

    theirs = call.theirs and repeated(call.theirs)
    text = f"{length} times {call.text}"
    return Call(text, repeated(call.ours), repeated(call.reference), theirs)


def resident(call: Call) -> Call:
    """A `chain` whose input is sent to the device once. The results that it keeps are read back."""

    def ours(x: Tensor) -> list[Tensor]:
        return [level.to_torch() for level in call.ours(poolgpu.to_device(x))]

    return replace(call, resident=ours)
