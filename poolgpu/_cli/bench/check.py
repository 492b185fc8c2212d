"""What a function must give on a workload before it may be timed."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._cli.bench.calls import SUM_NOISE, Function, not_in_torch
from poolgpu._cli.bench.workloads import Workload

Step = Callable[[], Sequence[Tensor]]
"""What is timed. It gives the results, and after them the input's gradient if there is one."""


class WrongResultError(Exception):
    """A result differs from the reference."""


class Problem(NamedTuple):
    """A workload's tensors, and the dense gradient of its result when backward is timed too."""

    inputs: list[Tensor]
    gradient: Tensor | None = None

    def step(self, function: Function) -> Step:
        inputs, gradient = self
        if gradient is None:
            return lambda: _listed(function(*inputs))
        x = inputs[0].detach().requires_grad_()

        def with_backward() -> list[Tensor]:
            y = function(x, *inputs[1:])
            return [y, *torch.autograd.grad(y, x, gradient)]

        return with_backward

    def map(self, change: Callable[[Tensor], Tensor]) -> "Problem":
        gradient = None if self.gradient is None else change(self.gradient)
        return Problem([change(x) for x in self.inputs], gradient)


def problems(workload: Workload) -> list[Problem]:
    """The forward problem and, if the workload has one, the problem with backward."""
    inputs = workload.inputs()
    if not workload.backward:
        return [Problem(inputs)]
    call = workload.call
    function = call.ours if call.theirs is not_in_torch else call.theirs
    shape = function(*(x.to("meta") for x in inputs)).shape
    layout = torch.channels_last if workload.channels_last else torch.contiguous_format
    gradient = torch.rand(shape, generator=torch.Generator().manual_seed(1)) - 0.5
    return [Problem(inputs), Problem(inputs, gradient.to(workload.dtype, memory_format=layout))]


def expected(workload: Workload, problems: list[Problem]) -> list[list[Tensor]]:
    """Each problem's results from the reference in float64."""
    wide = problems[-1].map(lambda x: x.double() if x.is_floating_point() else x)
    results = [x.detach() for x in wide.step(workload.call.reference)()]
    return [results[:-1], results] if workload.backward else [results]


def verify(
    results: Sequence[Tensor],
    wanted: Sequence[Tensor],
    peer: bool = False,
    part: tuple[Any, ...] = (...,),
    noise: float = SUM_NOISE,
) -> None:
    """Raises unless each result is within a rounding to its dtype, and the `noise`.

    A peer need only be computing the same thing: torch sums half types at half precision.
    Only the cells that `part` indexes are compared.
    """
    for place, (got, want) in enumerate(zip(results, wanted, strict=True)):
        what = f"tensor {place + 1} of {len(wanted)}"
        if got.shape != want.shape:
            raise WrongResultError(f"{what} has shape {tuple(got.shape)}, not {tuple(want.shape)}")
        got, want = got[part], want[part]
        rounding = torch.finfo(got.dtype).eps if got.is_floating_point() else 0.0
        allowed = max(1e-3, 64 * rounding) if peer else noise
        scale = max(abs(bound.item()) for bound in torch.aminmax(want))
        error = got.detach().to("cpu", torch.float64, copy=True).sub_(want).abs_()
        excess = error.sub(want.abs(), alpha=rounding).max().item()
        if not excess <= allowed * scale:  # A NaN fails too.
            worst = error.max().item()
            raise WrongResultError(f"{what} is off by {worst:.2g}, on values up to {scale:.2g}")


def reason(error: Exception) -> str:
    """Why a function that raised `error` is not timed."""
    text = textwrap.shorten(str(error), 400) or type(error).__name__
    return f"wrong result: {text}" if isinstance(error, WrongResultError) else text


def _listed(result: Tensor | list[Tensor]) -> list[Tensor]:
    return result if isinstance(result, list) else [result]
