"""Run a call on poolgpu and hold everything it returns to the oracle."""

import math
import re

import numpy as np
import torch

import poolgpu
from tests.oracle import inputs, reference, windows
from tests.oracle.compare import assert_format, assert_matches, rounded
from tests.oracle.dialects import understand
from tests.oracle.inputs import to_numpy
from tests.oracle.reference import Answer
from tests.oracle.torch64 import expected_by_torch


def check(call, seed=0, *, values=None, gradient=True, against="numpy", function=None):
    """Run `call` on tensors made from `seed`; raise `AssertionError` unless all of it is right.

    It checks the output, the indices, and the gradients for a random incoming gradient in a random
    layout: numbers, dtype, shape and memory format. Max, min, median and unpooling must be exact
    to the bit. A sum must be one rounding of a number within 1e-6 of its terms' total magnitude
    (growing to 4e-6 between 64 and 256 terms; 1e-14 in float64). A call with a `flaw` must be
    refused. The current backend is used, and any error gets a note that reproduces it.

    - `values` fixes the kind of floats, which is otherwise drawn: `normal`, `ties`, `positive`,
      `negative`, `ramp`, `constant`, `specials` (NaN, infinities, signed zeros), `denormals`,
      `spike`, `huge`, `tiny` or `wide`.
    - `gradient=False` runs forward alone, on an input that wants no gradient.
    - `against="torch"` takes the numbers from torch in float64; the call must be one of torch's.
    - `function` runs in place of poolgpu's.

    The reference holds every window in memory: planes x outputs x taps should stay under 10^7.
    """
    try:
        rng = np.random.default_rng(seed)
        problem = _problem_of(call)
        x, arguments = _operands(rng, call, problem, values)
        function = function or call.target()
        if call.flaw is None:
            _verify(call.function, problem, function, x, arguments, rng, gradient, against)
        else:
            _assert_refused(function, x, arguments, call.flaw)
    except Exception as error:
        changed = {"values": values, "gradient": gradient, "against": against}
        defaults = check.__kwdefaults__
        extra = "".join(f", {key}={v!r}" for key, v in changed.items() if v != defaults[key])
        error.add_note(f"check({call!r}, {seed}{extra})")
        raise


def check_given(name, function, x, arguments, seed=0, *, against="numpy"):
    """`check` that `function` gives what `name` must on this input and these keyword arguments."""
    problem = understand(name, tuple(x.shape), arguments)
    _verify(name, problem, function, x, arguments, np.random.default_rng(seed), True, against)


def operands(call, seed=0, *, values=None):
    """The input and keyword arguments that `check` would use, for `explain` or a closer look."""
    return _operands(np.random.default_rng(seed), call, _problem_of(call), values)


_latest = (None, None)


def _problem_of(call):
    """A call is often checked with many seeds in a row, so the latest one's tables are kept."""
    global _latest
    known, problem = _latest
    if known is not call:
        needed = call.flaw is None or "indices" in call.arguments
        problem = understand(call.function, call.shape, call.arguments) if needed else None
        _latest = (call, problem)
    return problem


def _operands(rng, call, problem, values):
    x = inputs.make_input(rng, call, problem and problem.reducer, values)
    return x, {k: inputs.make_argument(rng, v, call, problem) for k, v in call.arguments.items()}


def _assert_refused(function, x, arguments, pattern):
    try:
        function(x, **arguments)
    except poolgpu.ArgumentError as error:
        if not re.search(pattern, str(error)):
            raise AssertionError(f"refusal: {str(error)!r} does not match {pattern!r}") from None
    else:
        raise AssertionError("refusal: the call was accepted")


def _expected(problem, x, cells, arguments):
    cells = problem.to_planes(cells)
    if problem.reducer == "unpool":
        indices, size = problem.to_planes(to_numpy(arguments["indices"])), math.prod(problem.outs)
        if problem.whole_tensor:
            return reference.unpool(cells.reshape(1, -1), indices.reshape(1, -1), len(cells) * size)
        return reference.unpool(cells, indices, size)

    mask = arguments.get("mask")
    if mask is not None:
        mask = problem.to_planes(np.broadcast_to(to_numpy(mask) != 0, problem.shape))
    constant = np.array(problem.padding_value, cells.dtype)
    if x.is_floating_point() and problem.padding_value:
        constant = rounded(constant, x.dtype)
    p = problem.p
    if torch.is_tensor(arguments.get("p")):
        p = to_numpy(arguments["p"]).ravel()[_channels(problem) % arguments["p"].numel()]
    table = problem.table if problem.lines else _fractional_table(problem, arguments)
    precision = reference.DOUBLE if x.dtype == torch.float64 else reference.SINGLE
    return reference.pool(problem, table, cells, mask, constant, p, precision)


def _channels(problem):
    """For each plane, its place along the input's axis 1."""
    places = np.arange(problem.shape[1]).reshape(-1, *[1] * (len(problem.shape) - 2))
    return problem.to_planes(np.broadcast_to(places, problem.shape))[:, 0]


def _fractional_table(problem, arguments):
    samples = arguments["_random_samples"]
    samples = samples.numpy() if samples.dtype == torch.float32 else to_numpy(samples)
    columns = samples.reshape(-1, len(problem.axes))[: problem.planes].T
    columns = columns[::-1] if len(problem.axes) == 2 else columns
    axes = zip(problem.sizes, problem.kernel, problem.outs, columns, strict=True)
    return windows.table([windows.fractional(*axis) for axis in axes], problem.sizes)


def _numbered(problem, indices):
    """Row-major indices within a plane, in the numbering that the call asks for."""
    numbers = np.maximum(indices, 0)
    if problem.column_major:
        places = np.unravel_index(numbers.ravel(), problem.sizes)
        numbers = np.ravel_multi_index(places, problem.sizes, order="F").reshape(indices.shape)
    if problem.whole_tensor:
        numbers = numbers + np.arange(len(indices))[:, None] * math.prod(problem.sizes)
    return np.where(indices < 0, -1, numbers)


@np.errstate(all="ignore")
def _verify(name, problem, function, x, arguments, rng, gradient, against):
    cells = to_numpy(x)
    expected = _expected(problem, x, cells, arguments)
    if against == "torch":
        expected = expected_by_torch(name, problem, x, arguments, expected)

    leaves = []
    if gradient and x.is_floating_point():
        x = x.detach()
        leaves = [x, arguments["p"]] if torch.is_tensor(arguments.get("p")) else [x]
    for leaf in leaves:
        leaf.requires_grad_()
    result = function(x, **arguments)
    output, indices = result if problem.index_dtype else (result, None)
    if leaves:
        reducer = reference.REDUCERS.get(problem.reducer)
        finite = reducer is not None and reducer.needs_finite_gradient
        incoming = inputs.make_gradient(rng, output, finite=finite)
        gradients = torch.autograd.grad(output, leaves, incoming)

    # The output is read only now, so that it shows if backward has reused its memory.
    shape, batched = problem.output_shape, problem.others == (0, 1)
    assert_matches("output", output, expected.output, shape, x.dtype)
    assert_format("output", output, x, batched)
    if indices is not None:
        numbers = Answer(_numbered(problem, expected.indices))
        assert_matches("indices", indices, numbers, shape, getattr(torch, problem.index_dtype))
        assert_format("indices", indices, x, batched)
    if to_numpy(x).tobytes() != cells.tobytes():
        raise AssertionError("input: the call changed it")
    if output.numel() and output.untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
        raise AssertionError("output: it shares the input's memory")
    if not leaves:
        return

    of_input, *of_p = expected.backward(to_numpy(incoming).reshape(expected.output.value.shape))
    of_input = Answer(*map(problem.from_planes, of_input))
    assert_matches("gradient", gradients[0], of_input, x.shape, x.dtype)
    # Where a call has to view its input in another order, its gradient may come in that order.
    if batched and name != "onnx.max_unpool":
        assert_format("gradient", gradients[0], x, batched)
    if of_p:
        p = leaves[1]
        owners = _channels(problem) % p.numel()
        summed = Answer(*(np.bincount(owners, part, p.numel()) for part in of_p[0]))
        assert_matches("gradient of p", gradients[1], summed, p.shape, p.dtype)
