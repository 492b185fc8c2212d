"""What a call means: its arguments, in any spelling, read into one `Problem`."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from poolgpu.testing import _regions, _windows
from poolgpu.testing._arrays import Array, Ints, to_numpy
from poolgpu.testing._functions import FUNCTIONS, GLOBAL
from poolgpu.testing._problem import Problem
from poolgpu.testing._recipe import Given
from poolgpu.testing._windows import ABSENT, Refused

_SYNONYMS = {
    "kernelSize": "kernel_size",
    "kernelSizes": "kernel_size",
    "strides": "stride",
    "paddings": "padding",
    "outputSize": "output_size",
    "norm_type": "p",
}


def understand(name: str, shape: Ints, given: dict[str, Any]) -> Problem:
    """The `Problem` of a call whose arguments are well formed. `Refused` if the shape is unfit.

    A tensor argument may be its stand-in from `_recipe.py`. `expect` applies a mask and weights.
    """
    function = FUNCTIONS[name]
    family = function.family
    if function.spelling == "onnx" and family not in GLOBAL:
        return _onnx(family, shape, given)
    if torch.is_tensor(mask := given.get("mask")) and mask.is_floating_point():
        _truth_values("a float mask", mask)
    # None stands for the default, except in an adaptive `output_size` and blur's `padding_mode`.
    arguments = {
        _SYNONYMS.get(key, key): value
        for key, value in given.items()
        if key not in ("mask", "weight")
        and (value is not None or key == "output_size" or family == "blur")
    }
    wants_indices = arguments.pop("return_indices", False) or function.has_indices
    if family in GLOBAL:
        problem = _global(family.removeprefix("global_"), shape, **arguments)
    elif family in ("roi_align", "roi_pool"):
        problem = _boxes(family, shape, **arguments)
    elif family == "segment":
        problem = _segments(shape, mask, **arguments)
    else:
        if "footprint" in arguments:
            arguments["footprint"] = _truth_values("a footprint", arguments["footprint"])
            arguments["kernel_size"] = arguments["footprint"].shape
        axes = _axes(shape, function.rank, arguments.pop("dim", None), arguments.get("kernel_size"))
        read = _READERS.get(family, functools.partial(_sliding, family))
        problem = read(shape, axes, **arguments)
    if wants_indices:
        problem.index_dtype = "int32" if function.spelling == "furnace" else "int64"
    return problem


def _per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list):
        return (value,) * rank
    return tuple(value) * (rank if len(value) == 1 else 1)


def _array(value: Any) -> Array:
    if isinstance(value, Given):
        return np.array(value.cells, bool if value.dtype == "bool" else None).reshape(value.shape)
    return to_numpy(value) if torch.is_tensor(value) else np.asarray(value)


def _truth_values(what: str, value: Any) -> Array:
    array = _array(value)
    if not np.isin(array, (0, 1)).all():
        raise Refused(f"{what} must hold only 0 and 1")
    return array == 1


def _axes(shape: Ints, rank: int | None, dim: int | Ints | None, kernel: int | Ints | None) -> Ints:
    """The pooled axes: those of `dim`, or else the last ones."""
    ndim = len(shape)
    if dim is not None:
        dims = _per_axis(dim, 1)
        if not all(-ndim <= axis < ndim for axis in dims):
            raise Refused(f"dim={dim} is outside an input of {ndim} dimensions")
        return tuple(axis % ndim for axis in dims)
    if rank is None:
        rank = len(kernel) if isinstance(kernel, tuple | list) else 1 if ndim == 1 else ndim - 2
    if not 1 <= rank <= ndim:
        raise Refused(f"an input of {ndim} dimensions lacks the axes to pool")
    return tuple(range(ndim - rank, ndim))


def _sliding(
    reducer: str,
    shape: Ints,
    axes: Ints,
    kernel_size: Any = None,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    padding_mode: str | None = None,
    exact_fit: bool = False,
    **fields: Any,
) -> Problem:
    """The arguments that do not shape the windows are `fields` of the `Problem`."""
    rank, sizes = len(axes), [shape[axis] for axis in axes]
    kernel = _per_axis(sizes if kernel_size is None else kernel_size, rank)
    strides, dilations = _per_axis(stride or kernel, rank), _per_axis(dilation, rank)
    geometry = list(zip(sizes, kernel, strides, dilations, strict=True))
    pads: list[Any]
    if padding in ("same", "SAME_UPPER", "SAME_LOWER"):
        order = -1 if padding == "SAME_LOWER" else 1
        pads, ceil_mode = [_windows.same_padding(*axis)[::order] for axis in geometry], False
    elif padding == "causal":
        pads = [((k - 1) * d, 0) for k, d in zip(kernel, dilations, strict=True)]
    else:
        pads = [_per_axis(pad, 2) for pad in _per_axis(0 if padding == "valid" else padding, rank)]
    lines = tuple(
        _windows.sliding(*axis, pad, ceil_mode, padding_mode, exact_fit)
        for axis, pad in zip(geometry, pads, strict=True)
    )
    fields = {"count_include_pad": True, "absolute": False} | fields
    outs = tuple(len(line.padded) for line in lines)
    return Problem(reducer, shape, axes, outs, lines, kernel, **fields)


def _blur(
    shape: Ints,
    axes: Ints,
    kernel_size: Any = 3,
    stride: Any = 2,
    padding: Any = None,
    padding_mode: str | None = "reflect",
) -> Problem:
    kernel = _per_axis(kernel_size, len(axes))
    if padding is None:
        strides = _per_axis(stride or kernel, len(axes))
        padding = [(s + k - 2) // 2 for s, k in zip(strides, kernel, strict=True)]
    problem = _sliding("blur", shape, axes, kernel, stride, padding, padding_mode=padding_mode)
    binomials = [np.array([math.comb(k - 1, i) / 2 ** (k - 1) for i in range(k)]) for k in kernel]
    problem.weights = _windows.by_tap(problem.lines, functools.reduce(np.multiply.outer, binomials))
    return problem


def _adaptive(reducer: str, shape: Ints, axes: Ints, output_size: Any) -> Problem:
    sizes, counts = [shape[axis] for axis in axes], _per_axis(output_size, len(axes))
    outs = tuple(size if n is None else n for size, n in zip(sizes, counts, strict=True))
    lines = tuple(_windows.ranges(*edges) for edges in map(_windows.adaptive_edges, sizes, outs))
    return Problem(reducer, shape, axes, outs, lines)


def _fractional(
    shape: Ints,
    axes: Ints,
    kernel_size: Any,
    output_size: Any = None,
    output_ratio: Any = None,
    _random_samples: Any = None,
) -> Problem:
    """Its windows depend on the samples, so it has no `lines`."""
    sizes, kernel = shape[-len(axes) :], _per_axis(kernel_size, len(axes))
    if output_size is None:
        ratios = _per_axis(output_ratio, len(axes))
        output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True)]
    outs = _per_axis(output_size, len(axes))
    spare = len(axes) == 3  # torch asks for one cell more there.
    if not all(
        1 <= n <= size - k + 1 - spare for n, size, k in zip(outs, sizes, kernel, strict=True)
    ):
        raise Refused("the windows cannot all differ")
    return Problem("max", shape, axes, outs, kernel=kernel)


def _global(
    reducer: str,
    shape: Ints,
    dim: int | Ints | None = None,
    keepdim: bool = True,
    p: Any = None,
    eps: float = 1e-6,
    fill_value: float | None = None,
) -> Problem:
    problem = _adaptive(reducer, shape, _axes(shape, len(shape) - 2, dim, None), 1)
    p = (3.0 if reducer == "gem" else 2) if p is None else p
    return replace(problem, keepdim=keepdim, p=p, eps=eps, fill_value=fill_value)


def _unpool(
    shape: Ints,
    axes: Ints,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
    indices: Any = None,
) -> Problem:
    rank = len(axes)
    kernel = _per_axis(kernel_size, rank)
    strides, pads = _per_axis(stride or kernel, rank), _per_axis(padding, rank)
    usual = [
        (size - 1) * step + k - sum(_per_axis(pad, 2))
        for size, step, k, pad in zip(shape[-rank:], strides, kernel, pads, strict=True)
    ]
    outs = tuple(usual if output_size is None else output_size[-rank:])
    if min(outs) < 1 or any(abs(n - u) >= s for n, u, s in zip(outs, usual, strides, strict=True)):
        raise Refused("no input of that size pools to this one")
    return Problem("unpool", shape, axes, outs, kernel=kernel)


_READERS: dict[str, Callable[..., Problem]] = {
    "blur": _blur,
    "adaptive_avg": functools.partial(_adaptive, "avg"),
    "adaptive_max": functools.partial(_adaptive, "max"),
    "fractional": _fractional,
    "unpool": _unpool,
}


def _boxes(
    family: str,
    shape: Ints,
    boxes: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Problem:
    if (rank := len(shape) - 2) not in (1, 2, 3):
        raise Refused("boxes need 1 to 3 axes after the channels")
    if isinstance(boxes, list | tuple) and not isinstance(boxes, Given):
        rows = [(image, *box) for image, some in enumerate(boxes) for box in _array(some)]
        boxes = np.reshape(rows, (len(rows), -1 if rows else 1 + 2 * rank))
    if _array(boxes).shape[1:] != (1 + 2 * rank,):
        raise Refused("each box must have two coordinates for each axis")
    scaled = _array(boxes) * np.array([1.0, *[spatial_scale] * 2 * rank])
    if not np.isfinite(scaled).all() or not np.isin(scaled[:, 0], np.arange(shape[0])).all():
        raise Refused("each box must be finite, and name an image of the batch")
    bins = _per_axis(output_size, rank)
    if family == "roi_pool":
        return _regions.roi_pool(shape, scaled, bins)
    return _regions.roi_align(shape, scaled, bins, sampling_ratio, aligned)


def _segments(
    shape: Ints,
    mask: Any,
    reduce: str,
    lengths: Any = None,
    index: Any = None,
    offsets: Any = None,
    size: int | None = None,
    dim: int = 0,
    **fields: Any,
) -> Problem:
    (axis,) = _axes(shape, 1, dim, None)
    if offsets is not None:
        if _array(offsets)[:1].tolist() != [0]:
            raise Refused("offsets must start at 0")
        lengths = np.diff(_array(offsets).astype(np.int64))
    if index is None:
        size = len(_array(lengths))
        index = np.repeat(np.arange(size), _array(lengths).astype(np.int64))
    index = _array(index).astype(np.int64)
    if index.shape != (shape[axis],):
        raise Refused("each cell must be in one of the segments")
    used = index
    if torch.is_tensor(mask):  # The index of a cell that no plane keeps may be anything.
        kept = _array(mask)[(None,) * (len(shape) - mask.dim())] != 0
        kept = kept.any(axis=tuple(each for each in range(len(shape)) if each != axis))
        used = index[np.broadcast_to(kept, index.shape)]
    count = int(used.max(initial=-1)) + 1 if size is None else size
    if not ((used >= 0) & (used < count)).all():
        raise Refused("each cell must be in one of the segments")
    table = _regions.stacked([np.flatnonzero(index == each) for each in range(count)], ABSENT)
    return Problem(reduce.replace("mean", "avg"), shape, (axis,), (count,), listed=table, **fields)


def _onnx(family: str, shape: Ints, arguments: dict[str, Any]) -> Problem:
    get, rank = arguments.get, len(shape) - 2
    axes = tuple(range(2, len(shape)))
    kernel = arguments["kernel_shape"]
    strides, dilations = get("strides") or [1] * rank, get("dilations") or [1] * rank
    flat = get("pads") or [0] * 2 * rank
    auto_pad = get("auto_pad", "NOTSET")
    pads = auto_pad if "SAME" in auto_pad else list(zip(flat[:rank], flat[rank:], strict=True))
    if family == "unpool":
        problem = _unpool(shape, axes, kernel, strides, pads)
    else:
        ceil_mode = get("ceil_mode", 0) and auto_pad == "NOTSET"
        problem = _sliding(family, shape, axes, kernel, strides, pads, dilations, ceil_mode)
    problem.count_include_pad = bool(get("count_include_pad", 0))
    problem.p, problem.absolute = get("p", 2), True
    problem.index_dtype = "int64" if get("return_indices") else None
    problem.whole_tensor, problem.column_major = True, bool(get("storage_order", 0))
    return problem
