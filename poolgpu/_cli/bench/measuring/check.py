"""What a function must give on a workload before it may be timed."""

import textwrap
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._cli.bench.workloads.calls import SUM_NOISE, Index
from poolgpu._cli.bench.workloads.inputs import repeated
from poolgpu._cli.bench.workloads.workload import Problem, Workload


class WrongResultError(Exception):
    """A result differs from the reference."""


def problems(workload: Workload) -> list[Problem]:
    """The forward problem and, if the workload has one, the problem with backward."""
    inputs = workload.inputs()
    if not workload.backward:
        return [Problem(inputs)]
    function = workload.call.theirs or workload.call.ours
    shape = function(*(x.to("meta") for x in inputs)).shape
    gradient = torch.rand(shape, generator=torch.Generator().manual_seed(1)) - 0.5
    gradient = gradient.to(workload.dtype, memory_format=workload.layout)
    return [Problem(inputs), Problem(inputs, gradient)]


def on_device(workload: Workload, device: torch.device) -> dict[str, tuple[Problem, list[Tensor]]]:
    """Each of the `problems` on `device`, with its results from the reference in float64.

    A larger batch repeats the inputs, so that the reference, which is slow, sees only one copy.
    """
    inputs, gradient = last = problems(workload)[-1]
    wide = last.map(lambda x: x.double() if x.is_floating_point() else x)
    wanted = [x.detach() for x in wide.step(workload.call.reference)()]
    if (copies := workload.copies(device)) > 1:
        inputs, wanted = workload.call.repeat(inputs, copies), repeated(wanted, copies)
        gradient = None if gradient is None else torch.cat([gradient] * copies)
    placed = Problem(inputs, gradient).map(lambda x: x.to(device))
    if gradient is None:
        return {"forward": (placed, wanted)}
    return {"forward": (Problem(placed.inputs), wanted[:-1]), "with_backward": (placed, wanted)}


def verify(
    results: Sequence[Tensor],
    wanted: Sequence[Tensor],
    peer: bool = False,
    part: Index = (...,),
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
