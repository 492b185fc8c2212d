"""The reference's results, and the check of a function against them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolgpu.testing._arrays import copied
from poolgpu.testing._call import CallLike
from poolgpu.testing._compare import compare
from poolgpu.testing._dialects import understand
from poolgpu.testing._expected import expect
from poolgpu.testing._functions import public_function
from poolgpu.testing._inputs import floats
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers.cells import Expected


def reference(name: str, *args: Any, **kwargs: Any) -> Tensor | tuple[Tensor, Tensor]:
    """What `poolgpu.functional.<name>(*args, **kwargs)` is by definition, computed in numpy.

    The call must be valid: only some of those that poolgpu refuses are refused here. Every window
    is held in memory.

    Args:
        name: A function of `poolgpu.functional`, such as `"max_pool2d"`.
        args, kwargs: That function's arguments. The tensors may be on any device.

    Returns:
        The values on the CPU, with no gradient, and the indices too if the function returns them.
        Floats come back as float64, not rounded to the input's dtype.

    >>> reference("avg_pool1d", torch.tensor([[1.0, 2.0, 6.0]]), 2, stride=1)
    tensor([[1.5000, 4.0000]], dtype=torch.float64)
    """
    problem, expected = _solve(name, _by_name(name, args, kwargs))
    values = torch.from_numpy(expected.output.value.copy())
    if problem.index_dtype is None or expected.indices is None:
        return values
    return values, torch.from_numpy(expected.indices.astype(problem.index_dtype, order="C"))


def check(fn: Callable[..., Tensor | Sequence[Tensor]], call: CallLike) -> None:
    """Run `fn(*call.args, **call.kwargs)`, and raise `AssertionError` unless it is right.

    The values, the indices and the gradients must have the reference's shape, the dtype that
    poolgpu gives them, and the reference's numbers: exactly where they are copies of cells, and
    otherwise as if computed in float32 (float64 for float64) and rounded once. Under
    `torch.no_grad()` only forward is checked. `calls` has an example.

    Args:
        fn: The function to check. It gets copies of the tensors.
        call: One from `calls`, or any object with a `name`, `args` and `kwargs` for `reference`.
    """
    # Copies, so that `fn` cannot change the call that is reported.
    args = [copied(value) for value in call.args]
    kwargs = {key: copied(value) for key, value in call.kwargs.items()}
    given = _by_name(call.name, args, kwargs)
    problem, expected = _solve(call.name, given)
    x, leaves = given["input"], []
    if torch.is_grad_enabled() and x.is_floating_point():
        learns_p = problem.reducer == "gem" and torch.is_tensor(given.get("p"))
        second = given.get("p" if learns_p else "weight")
        leaves = [leaf.requires_grad_() for leaf in (x, second) if leaf is not None]

    def make_gradient(output: Tensor) -> Tensor:
        values = floats(np.random.default_rng(0), "normal", tuple(output.shape), torch.float64)
        return values.to(output.dtype).to(output.device)

    compare(fn(*args, **kwargs), problem, expected, x.dtype, leaves, make_gradient, False)


def _by_name(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All the arguments as keywords."""
    names = ["input", *public_function(name).positional.split()]
    if len(args) > len(names):
        raise TypeError(f"{name} takes at most {len(names)} positional arguments: {names}")
    given = dict(zip(names, args, strict=False))
    if twice := given.keys() & kwargs.keys():
        raise TypeError(f"{name} got two values for {', '.join(sorted(twice))}")
    given |= kwargs
    if not torch.is_tensor(given.get("input")):
        raise TypeError(f"{name} needs a tensor as its input")
    return given


def _numbers(value: Any) -> Any:
    """`value` with each 0-d tensor in it as the number that it stands for."""
    if isinstance(value, tuple | list):
        return tuple([_numbers(each) for each in value])
    return value.item() if torch.is_tensor(value) and value.dim() == 0 else value


def _solve(name: str, given: dict[str, Any]) -> tuple[Problem, Expected]:
    given, operands = (
        {key: copied(v, "cpu") for key, v in given.items()},
        ("input", "mask", "weight", "p"),
    )
    arguments = {key: each if key in operands else _numbers(each) for key, each in given.items()}
    x, starts = arguments.pop("input"), None
    if x.is_nested and name == "segment_pool":
        ragged = next(at for at, size in enumerate(x.shape) if not isinstance(size, int))
        items = [item.movedim(ragged - 1, 0) for item in x.unbind()]
        arguments |= {"lengths": [len(item) for item in items], "dim": 0}
        for key in "mask", "weight":
            if isinstance(each := arguments.get(key), Tensor) and each.is_nested:
                arguments[key] = torch.cat(each.unbind(), ragged - 1).movedim(ragged - 1, 0)
        x, starts = torch.cat(items), np.cumsum([0, *arguments["lengths"][:-1]])
    problem = understand(name, tuple(x.shape), arguments)
    expected = expect(problem, x, arguments)
    if starts is not None and expected.indices is not None:  # They count within each item.
        expected = expected._replace(indices=np.maximum(expected.indices.T - starts, -1).T)
    return problem, expected
