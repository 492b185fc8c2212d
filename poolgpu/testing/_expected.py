"""From a `Problem` and its tensors to the results that it must have."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from poolgpu.testing import _windows
from poolgpu.testing._arrays import Array, rounded, to_numpy
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers import REDUCERS
from poolgpu.testing._reducers.cells import Answer, Cells, Expected
from poolgpu.testing._reducers.weights import weighted
from poolgpu.testing._windows import Refused


@np.errstate(all="ignore")
def expect(problem: Problem, x: torch.Tensor, arguments: dict[str, Any]) -> Expected:
    """The output, the indices and the gradients, each in the shape that the call gives it."""
    p = arguments.get("p")
    cells = problem.to_planes(to_numpy(x))
    if problem.reducer == "unpool":
        flat = _unpool(problem, cells, problem.to_planes(to_numpy(arguments["indices"])))
    else:
        flat = _pool(problem, cells, x.dtype, arguments)

    @np.errstate(all="ignore")
    def backward(gradient: Array) -> tuple[Answer, ...]:
        of_input, *of_planes = flat.backward(problem.to_planes(gradient, is_output=True))
        if (weight := arguments.get("weight")) is not None:
            of_cells = of_planes[0].map(problem.from_planes)
            return of_input.map(problem.from_planes), of_cells.map(_summed_to(weight.shape))
        if not torch.is_tensor(p) or not of_planes:
            return (of_input.map(problem.from_planes),)
        owners = _exponent_of_plane(problem, p)
        of_p = of_planes[0].map(lambda part: np.bincount(owners, part, p.numel()).reshape(p.shape))
        return of_input.map(problem.from_planes), of_p

    as_output = functools.partial(problem.from_planes, is_output=True)
    indices = None if flat.indices is None else as_output(_numbered(problem, flat.indices))
    return Expected(flat.output.map(as_output), backward, indices)


def _summed_to(shape: torch.Size) -> Callable[[Array], Array]:
    """The transpose of broadcasting from that `shape`."""
    return lambda array: torch.from_numpy(array.copy()).sum_to_size(shape).numpy()


def _pool(problem: Problem, x: Array, dtype: torch.dtype, arguments: dict[str, Any]) -> Expected:
    mask = arguments.get("mask")
    if mask is not None:
        mask = problem.to_planes(np.broadcast_to(to_numpy(mask) != 0, problem.shape))
    has_table = problem.lines or problem.listed is not None
    table = problem.table if has_table else _fractional_table(problem, arguments)
    if torch.is_tensor(p := arguments.get("p")):
        by_plane = to_numpy(p).ravel()[_exponent_of_plane(problem, p)]
        problem = replace(problem, p=by_plane if problem.reducer == "gem" else p.item())
    if (weight := arguments.get("weight")) is None:
        cells = Cells(problem, table, x, mask, dtype)
        expected, empty = REDUCERS[problem.reducer].compute(problem, cells), cells.count == 0
    else:
        by_cell = problem.to_planes(np.broadcast_to(to_numpy(weight), problem.shape))
        by_tap = Cells(replace(problem, padding_value=1), table, by_cell, None, dtype).values
        cells = Cells(replace(problem, min_count=0), table, x, mask, dtype)
        expected, empty = weighted(problem, cells, by_tap)
    if problem.fill_value is None:
        return expected
    value, error = expected.output
    value = np.where(empty, rounded(np.array(problem.fill_value, value.dtype), dtype), value)
    error = None if error is None else np.where(empty, 0, error)
    return expected._replace(output=Answer(value, error))


def _unpool(problem: Problem, x: Array, indices: Array) -> Expected:
    size = math.prod(problem.outs)
    places = indices if problem.whole_tensor else indices + np.arange(len(x))[:, None] * size
    numbers = np.arange(x.size).reshape(x.shape)
    writers = np.full(len(x) * size, -1)
    np.maximum.at(writers, places, numbers)
    is_last = writers[places] == numbers
    output = np.zeros(len(x) * size, x.dtype)
    output[places[is_last]] = x[is_last]

    def backward(gradient: Array) -> tuple[Answer, ...]:
        return (Answer(np.where(is_last, gradient.ravel()[places], 0), np.zeros(x.shape)),)

    return Expected(Answer(output), backward)


def _exponent_of_plane(problem: Problem, p: torch.Tensor) -> Array:
    """For each plane, the cell of GeM's tensor `p` that it uses."""
    if p.numel() == 1:
        return np.zeros(problem.planes, np.int64)
    axis = 1 if 1 in problem.others else problem.others[-1]
    return problem.to_planes(np.indices(problem.shape)[axis])[:, 0]


def _fractional_table(problem: Problem, arguments: dict[str, Any]) -> Array:
    """A table for each plane, as its windows follow from its own samples."""
    samples = arguments.get("_random_samples")
    if samples is None:
        raise Refused("fractional pooling has a reference only with its _random_samples")
    samples = to_numpy(samples).astype(np.float64 if samples.dtype == torch.float64 else np.float32)
    columns = samples.reshape(-1, len(problem.axes))[: problem.planes].T
    columns = columns[::-1] if len(problem.axes) == 2 else columns  # torch's order in 2d
    axes = zip(problem.sizes, problem.kernel, problem.outs, columns, strict=True)
    return _windows.table([_windows.fractional(*axis) for axis in axes], problem.sizes)


def _numbered(problem: Problem, indices: Array) -> Array:
    """Row-major indices within a plane, in the numbering that the call asks for."""
    numbers = np.maximum(indices, 0)
    if problem.column_major:
        places = np.unravel_index(numbers.ravel(), problem.sizes)
        numbers = np.reshape(np.ravel_multi_index(places, problem.sizes, order="F"), indices.shape)
    if problem.whole_tensor:
        numbers = numbers + np.arange(len(indices))[:, None] * math.prod(problem.sizes)
    return np.where(indices < 0, -1, numbers)
