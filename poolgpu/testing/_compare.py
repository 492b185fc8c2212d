"""Compares a function's results, and their gradients, with what is expected."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from poolgpu.testing._arrays import rounded, to_numpy
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers.cells import Answer, Expected


def compare(
    result: object,
    problem: Problem,
    expected: Expected,
    dtype: torch.dtype,
    leaves: list[Tensor],
    make_gradient: Callable[[Tensor], Tensor],
    signed_zeros: bool,
) -> tuple[Tensor, Tensor | None, tuple[Tensor, ...]]:
    """The output, the indices and the gradients of a call's `result`, if they are as `expected`.

    `dtype` is the input's. The `leaves` get gradients: none, the input, or that and its weights
    or GeM's `p`. `make_gradient` makes the output's. With `signed_zeros`, a copied zero must keep
    its sign.
    """
    parts: list = list(result) if isinstance(result, tuple | list) else [result]
    if len(parts) != (2 if problem.index_dtype else 1) or not all(map(torch.is_tensor, parts)):
        wanted = "the values and the indices" if problem.index_dtype else "one tensor"
        got = ", ".join(type(part).__name__ for part in parts)
        raise AssertionError(f"output: got ({got}), expected {wanted}")
    output, indices = parts[0], parts[1] if problem.index_dtype else None

    gradients: tuple[Tensor, ...] = ()
    if leaves and output.requires_grad:
        incoming = make_gradient(output)
        gradients = torch.autograd.grad(output, leaves, incoming, materialize_grads=True)

    if problem.reducer == "sum" and not dtype.is_floating_point:
        dtype = torch.int64
    # The output is read after backward, to catch a backward that reuses its memory.
    _assert_matches("output", output, expected.output, dtype, signed_zeros)
    if indices is not None and expected.indices is not None:
        index_dtype = getattr(torch, str(problem.index_dtype))
        _assert_matches("indices", indices, Answer(expected.indices), index_dtype)
    if leaves and not gradients:
        raise AssertionError(
            "gradient: the output has none. To check forward alone, check under torch.no_grad()"
        )
    if gradients:
        second = "p" if problem.reducer == "gem" else "weight"
        names, answers = (
            ("gradient", f"gradient of {second}"),
            expected.backward(to_numpy(incoming)),
        )
        for name, gradient, answer, leaf in zip(names, gradients, answers, leaves, strict=False):
            _assert_matches(name, gradient, answer, leaf.dtype)
    return output, indices, gradients


@np.errstate(all="ignore")
def _assert_matches(
    name: str, tensor: Tensor, answer: Answer, dtype: torch.dtype, signed_zeros: bool = False
) -> None:
    """`tensor` is the answer exactly, or is one rounding of a number within its error."""
    shape = answer.value.shape
    if (tuple(tensor.shape), tensor.dtype) != (shape, dtype):
        raise AssertionError(
            f"{name}: got {tuple(tensor.shape)} {tensor.dtype}, expected {shape} {dtype}"
        )
    got, want = to_numpy(tensor).ravel(), answer.value.ravel()
    if answer.error is None:
        good = got == want
        if signed_zeros and dtype.is_floating_point:
            good &= np.signbit(got) == np.signbit(want)
    else:
        error = answer.error.ravel()
        good = (rounded(want - error, dtype) <= got) & (got <= rounded(want + error, dtype))
        good |= np.isinf(error)
    good |= (got != got) & (want != want)
    if not good.all():
        first = good.argmin()
        where = tuple(int(i) for i in np.unravel_index(first, shape))
        slack = "" if answer.error is None else f" within {answer.error.ravel()[first]:.2g}"
        raise AssertionError(
            f"{name}: {(~good).sum()} of {good.size} cells are wrong; at {where} "
            f"got {got[first].item()!r}, expected {want[first].item()!r}{slack}"
        )
