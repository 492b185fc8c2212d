"""What a call means: its arguments, in any spelling, read into one `Problem`."""

import functools
import math
import re
from dataclasses import dataclass

import numpy as np

from tests.oracle import windows
from tests.oracle.windows import Line, Refused

_FURNACE_NAMES = {
    "kernelSize": "kernel_size",
    "kernelSizes": "kernel_size",
    "strides": "stride",
    "paddings": "padding",
    "outputSize": "output_size",
    "norm_type": "p",
}


@dataclass
class Problem:
    """A reducer over windows. The input's `axes` are pooled, and the others make its planes."""

    reducer: str
    """A name in `reference.REDUCERS`, or `unpool`."""
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    outs: tuple[int, ...]
    lines: tuple[Line, ...] = ()
    kernel: tuple[int, ...] = ()
    keepdim: bool = True
    padding_value: float = 0
    count_include_pad: bool = False
    divisor_override: int | None = None
    p: object = None
    absolute: bool = True
    eps: float = 0.0
    index_dtype: str | None = None
    """The dtype of the indices that the call returns, if it returns any."""
    whole_tensor: bool = False
    column_major: bool = False

    @functools.cached_property
    def sizes(self):
        return tuple(self.shape[axis] for axis in self.axes)

    @functools.cached_property
    def others(self):
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.axes)

    @functools.cached_property
    def planes(self):
        return math.prod(self.shape[axis] for axis in self.others)

    @functools.cached_property
    def output_shape(self):
        outs = dict(zip(self.axes, self.outs, strict=True))
        kept = range(len(self.shape)) if self.keepdim else self.others
        return tuple(outs.get(axis, self.shape[axis]) for axis in kept)

    @functools.cached_property
    def table(self):
        return windows.table(self.lines, self.sizes)

    @functools.cached_property
    def padded(self):
        return windows.padded_counts(self.lines)

    @property
    def work(self):
        """The size of the reference's largest array."""
        taps = math.prod(line.taps.shape[-1] for line in self.lines) or math.prod(self.kernel)
        return max(self.planes, 1) * math.prod(self.outs) * (self.reducer == "unpool" or taps)

    def to_planes(self, array):
        """An array of the input's shape as (planes, cells)."""
        return array.transpose(self.others + self.axes).reshape(self.planes, math.prod(self.sizes))

    def from_planes(self, array):
        order = self.others + self.axes
        return array.reshape([self.shape[axis] for axis in order]).transpose(np.argsort(order))


def understand(function, shape, arguments):
    """The `Problem` of a call whose arguments are well formed. `Refused` if the shape is unfit."""
    if function.startswith("onnx."):
        return _onnx(function.removeprefix("onnx."), shape, arguments)
    arguments = {_FURNACE_NAMES.get(name, name): value for name, value in arguments.items()}
    kind, reducer, rank, suffix = re.fullmatch(
        r"(adaptive_|fractional_|global_)?(max_?un|[a-z]+?)_?pool(?:(\d)d)?(i|_with_indices)?",
        function,
    ).groups()
    if kind == "global_" or reducer == "gem":
        return _global(reducer, shape, **arguments)
    if rank is None:
        kernel = arguments["kernel_size"]
        rank = len(shape) - 2 if isinstance(kernel, int) else len(kernel)
    axes = tuple(range(len(shape) - int(rank), len(shape)))
    if reducer.endswith("un"):
        return _unpool(shape, axes, **arguments)

    wanted = arguments.pop("return_indices", False)
    read = {None: _sliding, "adaptive_": _adaptive, "fractional_": _fractional}[kind]
    problem = read(reducer, shape, axes, **arguments)
    if suffix or wanted:
        problem.index_dtype = "int64" if "_pool" in function else "int32"
    return problem


def per_axis(value, rank):
    if not isinstance(value, tuple | list):
        return (value,) * rank
    return tuple(value) * (rank if len(value) == 1 else 1)


def _outs(lines):
    return tuple(len(line.padded) for line in lines)


def _sliding(
    reducer,
    shape,
    axes,
    kernel_size,
    stride=None,
    padding=0,
    dilation=1,
    ceil_mode=False,
    padding_mode=None,
    exact_fit=False,
    mask=None,
    count_include_pad=True,
    absolute=False,
    **settings,
):
    rank = len(axes)
    kernel = per_axis(kernel_size, rank)
    sizes = shape[-rank:]
    geometry = list(
        zip(sizes, kernel, per_axis(stride or kernel, rank), per_axis(dilation, rank), strict=True)
    )
    if padding == "same":
        pads, ceil_mode = [windows.same_padding(*axis) for axis in geometry], False
    else:
        padding = 0 if padding in ("valid", None) else padding
        pads = [per_axis(pad, 2) for pad in per_axis(padding, rank)]
    lines = tuple(
        windows.sliding(*axis, pad, ceil_mode, padding_mode, exact_fit)
        for axis, pad in zip(geometry, pads, strict=True)
    )
    settings |= {"count_include_pad": count_include_pad, "absolute": absolute}
    return Problem(reducer, shape, axes, _outs(lines), lines, kernel, **settings)


def _adaptive(reducer, shape, axes, output_size):
    lines = tuple(
        windows.adaptive(shape[axis], shape[axis] if count is None else count)
        for axis, count in zip(axes, per_axis(output_size, len(axes)), strict=True)
    )
    return Problem(reducer, shape, axes, _outs(lines), lines)


def _fractional(
    reducer, shape, axes, kernel_size, output_size=None, output_ratio=None, _random_samples=None
):
    """Its windows depend on the samples, so it has no `lines`."""
    sizes, kernel = shape[-len(axes) :], per_axis(kernel_size, len(axes))
    if output_size is None:
        ratios = per_axis(output_ratio, len(axes))
        output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True)]
    outs = per_axis(output_size, len(axes))
    if not all(1 <= n <= size - k + 1 for n, size, k in zip(outs, sizes, kernel, strict=True)):
        raise Refused("the windows cannot all differ")
    return Problem(reducer, shape, axes, outs, kernel=kernel)


def _global(reducer, shape, dim=None, keepdim=True, mask=None, p=None, eps=1e-6):
    dims = range(2, len(shape)) if dim is None else per_axis(dim, 1)
    axes = tuple(sorted(axis % len(shape) for axis in dims))
    lines = tuple(windows.adaptive(shape[axis], 1) for axis in axes)
    if p is None:
        p = {"lp": 2, "gem": 3.0}.get(reducer)
    return Problem(reducer, shape, axes, _outs(lines), lines, keepdim=keepdim, p=p, eps=eps)


def _unpool(shape, axes, kernel_size, stride=None, padding=0, output_size=None, indices=None):
    rank = len(axes)
    kernel = per_axis(kernel_size, rank)
    strides, pads = per_axis(stride or kernel, rank), per_axis(padding or 0, rank)
    usual = [
        (size - 1) * step + k - sum(per_axis(pad, 2))
        for size, step, k, pad in zip(shape[-rank:], strides, kernel, pads, strict=True)
    ]
    outs = tuple(usual if output_size is None else output_size[-rank:])
    if min(outs) < 1 or any(abs(n - u) >= s for n, u, s in zip(outs, usual, strides, strict=True)):
        raise Refused("no input of that size pools to this one")
    return Problem("unpool", shape, axes, outs, kernel=kernel)


def _onnx(name, shape, arguments):
    reducer = name.removeprefix("global_").split("_")[0].replace("average", "avg")
    if name.startswith("global_"):
        return _global(reducer, shape, **arguments)
    get, rank = arguments.get, len(shape) - 2
    axes = tuple(range(2, len(shape)))
    kernel = arguments["kernel_shape"]
    strides, dilations = get("strides") or [1] * rank, get("dilations") or [1] * rank
    flat = get("pads") or [0] * 2 * rank
    pads = list(zip(flat[:rank], flat[rank:], strict=True))
    auto_pad = get("auto_pad", "NOTSET")
    if auto_pad.startswith("SAME"):
        geometry = zip(shape[2:], kernel, strides, dilations, strict=True)
        pads = [windows.same_padding(*axis) for axis in geometry]
        if auto_pad == "SAME_LOWER":
            pads = [pad[::-1] for pad in pads]
    if name == "max_unpool":
        problem = _unpool(shape, axes, kernel, strides, pads)
    else:
        ceil_mode = get("ceil_mode", 0) and auto_pad == "NOTSET"
        problem = _sliding(reducer, shape, axes, kernel, strides, pads, dilations, ceil_mode)
    problem.count_include_pad = bool(get("count_include_pad", 0))
    problem.p, problem.absolute = get("p", 2), True
    problem.index_dtype = "int64" if get("return_indices") else None
    problem.whole_tensor, problem.column_major = True, bool(get("storage_order", 0))
    return problem
