"""Random tensors with awkward values and layouts."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from poolgpu.testing._arrays import Array, Ints
from poolgpu.testing._problem import Problem
from poolgpu.testing._recipe import Exponent, Given, Indices, Layout, Mask, Recipe, Samples, Weight
from poolgpu.testing._reducers import Values, reducer_of

_T = TypeVar("_T")

LAYOUTS: tuple[Layout, ...] = get_args(Layout)

# Powers of ten near each end of the dtype's range, with room for a sum.
_DECADES = {torch.float16: 3.5, torch.bfloat16: 30, torch.float32: 30, torch.float64: 150}


def _pick(rng: Generator, options: Sequence[_T]) -> _T:
    return options[int(rng.integers(len(options)))]


def _laid_out(tensor: Tensor, layout: Layout, rng: Generator) -> Tensor:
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
    steps, extra = [1] * rank, [0] * rank
    if layout == "sliced":
        steps[rng.integers(rank)] = 2
        extra[rng.integers(rank)] = 1
    wide = [size * step + more for size, step, more in zip(tensor.shape, steps, extra, strict=True)]
    junk = 1 if tensor.dtype == torch.bool else 255
    storage = torch.full(((math.prod(wide) + 1) * tensor.element_size(),), junk, dtype=torch.uint8)
    strides = [step * math.prod(wide[axis + 1 :]) for axis, step in enumerate(steps)]
    return storage.view(tensor.dtype).as_strided(tensor.shape, strides, 1).copy_(tensor)


def _in_any_layout(tensor: Tensor, rng: Generator, keeps_values: bool = False) -> Tensor:
    layouts = [each for each in LAYOUTS if not (keeps_values and each == "expanded")]
    return _laid_out(tensor, _pick(rng, layouts), rng)


def floats(rng: Generator, kind: Values, shape: Ints, dtype: torch.dtype) -> Tensor:
    x: Array = np.asarray(rng.standard_normal(shape))
    decades, info = _DECADES[dtype], torch.finfo(dtype)
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0])
    makers: dict[Values, Callable[[], Array]] = {
        "normal": lambda: x,
        "ties": lambda: np.round(x),
        "positive": lambda: np.abs(x) + 0.01,
        "negative": lambda: np.where(x > 0, -np.inf, np.round(2 * x)),
        "ramp": lambda: np.arange(x.size) // rng.integers(1, 4) * _pick(rng, (-1.0, 1.0)),
        "constant": lambda: np.full(shape, _pick(rng, (-np.inf, np.inf, np.nan, 1.0))),
        "sparse": lambda: np.where(rng.random(shape) < 0.6, 0, x),
        "offset": lambda: x + 1000,
        "plateaus": lambda: np.where(rng.random(shape) < 0.1, x, _pick(rng, (0.1, -1000.1))),
        "logits": lambda: x * _pick(rng, (5, 40)),
        "denormals": lambda: np.round(2 * x) * (info.smallest_normal * info.eps),
        "huge": lambda: (np.abs(x) + 0.01) * 10.0**decades,
        "tiny": lambda: (np.abs(x) + 0.01) * 10.0**-decades,
        "largest": lambda: rng.uniform(-1, 1, shape) * info.max,
        "wide": lambda: 10 ** rng.uniform(-decades, decades, shape),
        "spike": lambda: np.where(rng.random(shape) < 0.03, 10.0 ** min(decades, 20), x),
        "specials": lambda: np.where(
            rng.random(shape) < _pick(rng, (0.01, 0.05, 0.3)), rng.choice(specials, shape), x
        ),
    }
    return torch.from_numpy(np.asarray(makers[kind]()).reshape(shape)).to(dtype)


def _integers(rng: Generator, shape: Ints, name: str, summed: bool) -> Tensor:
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
    rng: Generator, recipe: Recipe, problem: Problem, kind: Values | None = None
) -> tuple[Tensor, dict[str, Any]]:
    """The input and the keyword arguments. Without a `kind` of floats, one is drawn."""
    dtype = getattr(torch, recipe.dtype)
    if dtype.is_floating_point:
        x = floats(rng, kind or _pick(rng, reducer_of(problem.reducer).values), recipe.shape, dtype)
    else:
        x = _integers(rng, recipe.shape, recipe.dtype, summed=problem.reducer == "sum")
    x = _laid_out(x, recipe.layout, rng)
    return x, {k: make_argument(rng, v, recipe, problem) for k, v in recipe.arguments.items()}


def make_gradient(rng: Generator, reducer: str, output: Tensor) -> Tensor:
    kind = _pick(rng, reducer_of(reducer).gradients)
    return _in_any_layout(floats(rng, kind, tuple(output.shape), output.dtype), rng)


def make_argument(rng: Generator, value: Any, recipe: Recipe, problem: Problem) -> Any:
    """The tensor that a stand-in describes; any other argument as it is."""
    if isinstance(value, list):
        return [make_argument(rng, each, recipe, problem) for each in value]
    if isinstance(value, Given):
        return torch.tensor(value.cells, dtype=getattr(torch, value.dtype)).reshape(value.shape)
    if isinstance(value, Mask):
        return _mask(rng, value)
    if isinstance(value, Weight):
        return _weight(rng, value)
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
    return _in_any_layout(mask, rng, keeps_values=wanted.stray is not None)


def _weight(rng: Generator, wanted: Weight) -> Tensor:
    """Some are 0. Those of the kind "ties" are whole and of both signs, so they often cancel."""
    kinds: tuple[Values, ...] = ("positive", "positive", "ties", "ties", "huge", "tiny", "wide")
    weight = floats(rng, _pick(rng, kinds), wanted.shape, getattr(torch, wanted.dtype))
    is_kept = np.asarray(rng.random(wanted.shape) < _pick(rng, (0.3, 0.8, 1)))
    return _in_any_layout(weight * torch.from_numpy(is_kept), rng)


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
    return _in_any_layout(torch.from_numpy(indices), rng, keeps_values=unique or wanted.stray)
