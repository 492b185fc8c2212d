"""Random tensors with awkward values and layouts."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from poolgpu.testing._arrays import Array
from poolgpu.testing._problem import Problem
from poolgpu.testing._recipe import Exponent, Given, Indices, Mask, Recipe, Samples
from poolgpu.testing._reducers import traits

_T = TypeVar("_T")

LAYOUTS = ("contiguous", "channels_last", "sliced", "offset", "permuted", "expanded")

# Powers of ten near each end of the dtype's range, with room for a sum.
_DECADES = {torch.float16: 3.5, torch.bfloat16: 30, torch.float32: 30, torch.float64: 150}


def _pick(rng: Generator, options: Sequence[_T]) -> _T:
    return options[int(rng.integers(len(options)))]


def _laid_out(tensor: Tensor, layout: str, rng: Generator) -> Tensor:
    """`tensor` with other strides. `expanded` also repeats one of its slices."""
    rank = tensor.dim()
    if layout == "contiguous" or rank == 0 or tensor.numel() == 0:
        return tensor
    if layout == "expanded":
        return tensor.narrow(int(rng.integers(rank)), 0, 1).clone().expand(tensor.shape)
    if layout == "channels_last" and rank in (4, 5):
        return tensor.clone(memory_format=(torch.channels_last, torch.channels_last_3d)[rank - 4])
    if layout in ("channels_last", "permuted"):
        last = [0, *range(2, rank), 1] if rank > 1 else [0]
        order = last if layout == "channels_last" else rng.permutation(rank).tolist()
        return tensor.permute(order).contiguous().permute(np.argsort(order).tolist())
    # The gaps hold all ones in every byte, which is NaN as a float.
    steps = [1] * rank
    extra = [0] * rank
    if layout == "sliced":
        steps[rng.integers(rank)] = 2
        extra[rng.integers(rank)] = 1
    wide = [size * step + more for size, step, more in zip(tensor.shape, steps, extra, strict=True)]
    junk = 1 if tensor.dtype == torch.bool else 255
    storage = torch.full(((math.prod(wide) + 1) * tensor.element_size(),), junk, dtype=torch.uint8)
    strides = [step * math.prod(wide[axis + 1 :]) for axis, step in enumerate(steps)]
    return storage.view(tensor.dtype).as_strided(tensor.shape, strides, 1).copy_(tensor)


def floats(rng: Generator, kind: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Values of one kind: `normal`, or one of those below."""
    x: Array = np.asarray(rng.standard_normal(shape))
    decades = _DECADES[dtype]
    if kind == "ties":
        x = np.round(x)
    elif kind == "positive":
        x = np.abs(x) + 0.01
    elif kind == "negative":
        x = np.where(x > 0, -np.inf, np.round(2 * x))
    elif kind == "ramp":
        x = (np.arange(x.size).reshape(shape) // rng.integers(1, 4)) * _pick(rng, (-1.0, 1.0))
    elif kind == "constant":
        x = np.full(shape, _pick(rng, (-np.inf, np.inf, np.nan, 1.0)))
    elif kind == "sparse":
        x = np.where(rng.random(shape) < 0.6, 0, x)
    elif kind == "offset":
        x = x + 1000
    elif kind == "plateaus":
        x = np.where(rng.random(shape) < 0.1, x, _pick(rng, (0.1, -1000.1)))
    elif kind == "logits":
        x = x * _pick(rng, (5, 40))
    elif kind == "denormals":
        info = torch.finfo(dtype)
        x = np.round(2 * x) * (info.smallest_normal * info.eps)
    elif kind in ("huge", "tiny"):
        x = (np.abs(x) + 0.01) * 10.0 ** (decades if kind == "huge" else -decades)
    elif kind == "largest":
        x = rng.uniform(-1, 1, shape) * torch.finfo(dtype).max
    elif kind == "wide":
        x = 10 ** rng.uniform(-decades, decades, shape)
    elif kind == "spike":
        x = np.where(rng.random(shape) < 0.03, 10.0 ** min(decades, 20), x)
    elif kind == "specials":
        specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0])
        odd = rng.random(shape) < _pick(rng, (0.01, 0.05, 0.3))
        x = np.where(odd, specials[rng.integers(len(specials), size=shape)], x)
    return torch.from_numpy(np.asarray(x)).to(dtype)


def _integers(rng: Generator, shape: tuple[int, ...], name: Any, summed: bool) -> Tensor:
    if name == "bool":
        return torch.from_numpy(np.asarray(rng.random(shape) < _pick(rng, (0.05, 0.5, 0.95))))
    low, high = np.iinfo(name).min, np.iinfo(name).max
    if summed:
        low, high = max(low, -(2**50)), min(high, 2**50)
    kind = rng.integers(3)
    if kind == 0:
        x = rng.integers(low, high, shape, name, endpoint=True)
    else:
        # Neighbours that a float could not tell apart, or few values and so many ties.
        few = (
            [low, low + 1, high - 1, high, high // 2 + 1] if kind == 1 else [0, 1, 2, max(low, -7)]
        )
        x = np.array(few, name)[rng.integers(len(few), size=shape)]
    return torch.from_numpy(np.asarray(x))


def make_operands(
    rng: Generator, recipe: Recipe, problem: Problem, kind: str | None = None
) -> tuple[Tensor, dict[str, Any]]:
    """The input and the keyword arguments. `kind` fixes the kind of `floats`."""
    x = make_input(rng, recipe, problem.reducer, kind)
    return x, {k: make_argument(rng, v, recipe, problem) for k, v in recipe.arguments.items()}


def make_input(rng: Generator, recipe: Recipe, reducer: str, kind: str | None = None) -> Tensor:
    dtype = getattr(torch, recipe.dtype)
    if dtype.is_floating_point:
        x = floats(rng, kind or _pick(rng, traits(reducer).values), recipe.shape, dtype)
    else:
        x = _integers(rng, recipe.shape, recipe.dtype, summed=reducer == "sum")
    return _laid_out(x, recipe.layout, rng)


def make_gradient(rng: Generator, reducer: str, output: Tensor) -> Tensor:
    kind = _pick(rng, traits(reducer).gradients)
    return _laid_out(floats(rng, kind, tuple(output.shape), output.dtype), _pick(rng, LAYOUTS), rng)


def make_argument(rng: Generator, value: Any, recipe: Recipe, problem: Problem) -> Any:
    """The tensor that a stand-in describes; any other argument as it is."""
    if isinstance(value, list):
        return [make_argument(rng, each, recipe, problem) for each in value]
    if isinstance(value, Given):
        return torch.tensor(value.cells, dtype=getattr(torch, value.dtype)).reshape(value.shape)
    if isinstance(value, Mask):
        return _mask(rng, value)
    if isinstance(value, Exponent):
        p = torch.from_numpy(np.asarray(rng.uniform(0.5, 6, value.shape)))
        return p if recipe.dtype == "float64" else p.float()
    if isinstance(value, Samples):
        shape = (1, *recipe.shape)[-len(problem.axes) - 2 :][:2]
        dtype = getattr(torch, recipe.dtype)
        samples = torch.from_numpy(rng.uniform(0, 0.99, (*shape, len(problem.axes))))
        return samples.to(dtype if dtype.is_floating_point else torch.float32)
    if isinstance(value, Indices):
        return _indices(rng, value, problem)
    return value


def _mask(rng: Generator, wanted: Mask) -> Tensor:
    """Any nonzero integer keeps a cell, but of the floats only 1. Both zeros drop it."""
    trues, falses = ([1, 2, 128], [0] * 3) if "int" in wanted.dtype else ([1] * 3, [0, 0, -0.0])
    kinds = rng.integers(3, size=wanted.shape)
    is_kept = rng.random(wanted.shape) < _pick(rng, (0.1, 0.6, 0.95))
    cells = np.where(is_kept, np.take(trues, kinds), np.take(falses, kinds))
    if wanted.stray is not None:
        cells.flat[rng.integers(cells.size)] = wanted.stray
    mask = torch.from_numpy(cells).to(getattr(torch, wanted.dtype))
    # The last layout, `expanded`, could overwrite the stray value.
    return _laid_out(mask, _pick(rng, LAYOUTS if wanted.stray is None else LAYOUTS[:-1]), rng)


def _indices(rng: Generator, wanted: Indices, problem: Problem) -> Tensor:
    rows, cells, size = problem.planes, math.prod(problem.sizes), math.prod(problem.outs)
    if problem.whole_tensor:
        rows, cells, size = 1, rows * cells, rows * size
    unique = not wanted.repeats and cells <= size
    if unique:
        indices = rng.random((rows, size)).argsort(axis=1)[:, :cells]
    else:
        indices = rng.integers(max(size, 1), size=(rows, cells))
    indices = indices.astype(wanted.dtype).reshape(problem.shape).copy()
    if wanted.stray:
        indices.flat[rng.integers(indices.size)] = _pick(rng, (size, -2, 2**31 - 1))
    # The last layout, `expanded`, would overwrite some of them.
    layouts = LAYOUTS[:-1] if unique or wanted.stray else LAYOUTS
    return _laid_out(torch.from_numpy(indices), _pick(rng, layouts), rng)
