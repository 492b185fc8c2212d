"""What a function must give on a workload before it may be timed."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._cli import devices
from poolgpu._cli.bench.calls import SUM_NOISE, Function, not_in_torch
from poolgpu._cli.bench.inputs import Repeat, repeated
from poolgpu._cli.bench.workloads import Workload
from poolgpu._errors import ArgumentError, DeviceError

Step = Callable[[], Sequence[Tensor]]
"""What is timed. It gives the results, and after them the input's gradient if there is one."""


class WrongResultError(Exception):
    """A result differs from the reference."""


FAILURES = (WrongResultError, ArgumentError, DeviceError, torch.OutOfMemoryError)
"""What keeps a call of poolgpu's from being timed, and lets the run go on."""


class Problem(NamedTuple):
    """A workload's tensors, and the dense gradient of its result when backward is timed too."""

    inputs: list[Tensor]
    gradient: Tensor | None = None

    def step(self, function: Function) -> Step:
        inputs, gradient = self
        if gradient is None:
            return devices.synchronised(lambda: _listed(function(*inputs)), inputs[0].device)
        x = inputs[0].detach().requires_grad_()

        def with_backward() -> list[Tensor]:
            y = function(x, *inputs[1:])
            return [y, *torch.autograd.grad(y, x, gradient)]

        return devices.synchronised(with_backward, x.device)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Problem":
        gradient = None if self.gradient is None else change(self.gradient)
        return Problem([change(x) for x in self.inputs], gradient)

    def times(self, copies: int, repeat: Repeat) -> "Problem":
        gradient = None if self.gradient is None else repeated([self.gradient], copies)[0]
        return Problem(repeat(self.inputs, copies), gradient)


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


def on_device(
    workload: Workload, device: torch.device, with_results: bool = True
) -> tuple[list[Problem], list[list[Tensor]]]:
    """The `problems` as `device` runs them, and on request what is `expected` of each.

    A raised batch repeats the inputs, so that the reference, which is slow, sees only one copy.
    """
    found, copies = problems(workload), workload.copies(device)
    wanted = expected(workload, found) if with_results else [[] for _ in found]
    if copies > 1:
        found = [problem.times(copies, workload.repeat) for problem in found]
        wanted = [repeated(results, copies) for results in wanted]
    return [problem.map(lambda x: x.to(device)) for problem in found], wanted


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
        got, want = got[part].cpu(), want[part].cpu()
        rounding = torch.finfo(got.dtype).eps if got.is_floating_point() else 0.0
        allowed = max(1e-3, 64 * rounding) if peer else noise
        scale = max(abs(bound.item()) for bound in torch.aminmax(want))
        error = got.detach().to(torch.float64, copy=True).sub_(want).abs_()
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
