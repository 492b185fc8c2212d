"""Run a call on poolgpu and hold everything it returns to the oracle."""

import re

import numpy as np
import torch

import poolgpu
from poolgpu.testing import _inputs
from poolgpu.testing._arrays import to_numpy
from poolgpu.testing._compare import compare
from poolgpu.testing._dialects import understand
from poolgpu.testing._expected import expect
from tests.oracle.torch64 import expected_by_torch


def check(call, seed=0, *, values=None, gradient=True, against="numpy", function=None):
    """Run `call` on tensors made from `seed`; raise `AssertionError` unless all of it is right.

    It checks the output, the indices, and the gradients for a random incoming gradient in a random
    layout: numbers, dtype, shape and memory format. A copy of a cell must be exact to the bit. A
    sum must be one rounding of a number within 1e-6 of its terms' total magnitude (growing to 4e-6
    between 64 and 256 terms; 1e-14 in float64). A call with a `flaw` must be refused. The current
    backend is used, and any error gets a note that reproduces it.

    - `values` fixes the kind of floats, which is otherwise drawn: `normal`, `ties`, `specials`
      (NaN, infinities, signed zeros), or another that `poolgpu/testing/_inputs.py` makes.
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
    if call.flaw is None:
        return _inputs.make_operands(rng, call, problem, values)
    x = torch.ones(call.shape, dtype=getattr(torch, call.dtype))
    return x, {k: _inputs.make_argument(rng, v, call, problem) for k, v in call.arguments.items()}


def _assert_refused(function, x, arguments, pattern):
    try:
        function(x, **arguments)
    except poolgpu.ArgumentError as error:
        if not re.search(pattern, str(error)):
            raise AssertionError(f"refusal: {str(error)!r} does not match {pattern!r}") from None
    else:
        raise AssertionError("refusal: the call was accepted")


def _verify(name, problem, function, x, arguments, rng, gradient, against):
    cells = to_numpy(x)
    expected = expect(problem, x, arguments)
    if against == "torch":
        expected = expected_by_torch(name, problem, x, arguments, expected)

    leaves = []
    if gradient and x.is_floating_point():
        x = x.detach()
        leaves = [x, *filter(torch.is_tensor, map(arguments.get, ("p", "weight")))]
    leaves = [leaf.requires_grad_() for leaf in leaves]
    output, indices, gradients = compare(
        function(x, **arguments),
        problem,
        expected,
        x.dtype,
        leaves,
        lambda output: _inputs.make_gradient(rng, problem.reducer, output),
        signed_zeros=True,
    )

    batched = problem.others == (0, 1)
    _assert_format("output", output, x, batched)
    if indices is not None:
        _assert_format("indices", indices, x, batched)
    # Where a call has to view its input in another order, its gradient may come in that order.
    is_reordered = name == "onnx.max_unpool" or problem.axes != tuple(sorted(problem.axes))
    if gradients and batched and not is_reordered:
        _assert_format("gradient", gradients[0], x, batched)
    if to_numpy(x).tobytes() != cells.tobytes():
        raise AssertionError("input: the call changed it")
    if output.numel() and output.untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
        raise AssertionError("output: it shares the input's memory")


def _assert_format(name, tensor, input, batched):
    """A contiguous input gives a contiguous result, and a channels_last batch keeps its format."""
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(input.dim())
    formats = [torch.contiguous_format] if input.is_contiguous() else []
    if last and tensor.dim() == input.dim() and input.is_contiguous(memory_format=last):
        # An axis of one cell may have any stride, and an unusual one leaves the format open.
        usual = torch.empty(input.shape, device="meta", memory_format=last).stride()
        formats += (
            [last] if batched and input.stride() == usual else [last, torch.contiguous_format]
        )
    if formats and not any(tensor.is_contiguous(memory_format=one) for one in formats):
        raise AssertionError(f"{name}: strides {tensor.stride()} are not those of {formats[0]}")
