"""What a function must give on a workload before it may be timed."""

import textwrap
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._cli.bench.workloads.calls import SUM_NOISE, not_in_torch
from poolgpu._cli.bench.workloads.inputs import repeated
from poolgpu._cli.bench.workloads.problem import Problem
from poolgpu._cli.bench.workloads.table import Workload
from poolgpu._errors import ArgumentError, DeviceError


class WrongResultError(Exception):
    """A result differs from the reference."""


FAILURES = (WrongResultError, ArgumentError, DeviceError, torch.OutOfMemoryError)
"""What keeps a call of poolgpu's from being timed, and lets the run go on."""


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
