"""What a function must give on a workload before it may be timed."""

import math
import textwrap
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._cli import devices
from poolgpu._cli.bench.workloads.calls import SUM_NOISE, Index
from poolgpu._cli.bench.workloads.inputs import repeated
from poolgpu._cli.bench.workloads.workload import Problem, Workload

_SLAB_CELLS = 1 << 25
"""About how many cells are compared at once, since that takes three float64 copies of them."""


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
    return [Problem(inputs), Problem(inputs, workload.laid_out(gradient.to(workload.dtype)))]


def placed(workload: Workload, last: Problem, device: torch.device) -> dict[str, Problem]:
    """The `problems`, of which `last` is the last, on `device` and with its batch."""
    inputs, gradient = last.map(lambda x: x.to(device))
    if (copies := workload.copies(device)) > 1:
        inputs = workload.call.repeat(inputs, copies)
        gradient = None if gradient is None else torch.cat([gradient] * copies)
    forward = {"forward": Problem(inputs)}
    return forward if gradient is None else forward | {"with_backward": Problem(inputs, gradient)}


def on_device(workload: Workload, device: torch.device) -> dict[str, tuple[Problem, list[Tensor]]]:
    """Each of the `problems` on `device`, with its results from the reference in float64.

    A larger batch repeats the inputs, so that the reference, which is slow, sees only one copy.
    """
    last = problems(workload)[-1]
    wide = last.map(lambda x: x.double() if x.is_floating_point() else x)
    wanted = [x.detach() for x in wide.step(workload.call.reference)()]
    if devices.has_dtype(device, torch.float64):
        wanted = [x.to(device) for x in wanted]
    if (copies := workload.copies(device)) > 1:
        wanted = repeated(wanted, copies)
    forward = wanted if last.gradient is None else wanted[:-1]
    return {
        mode: (problem, forward if problem.gradient is None else wanted)
        for mode, problem in placed(workload, last, device).items()
    }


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
        # Not every device has float64.
        device = want.device if want.dtype == torch.float64 else devices.CPU
        got, want = got.detach()[part].to(device), want[part].to(device)
        rounding = torch.finfo(got.dtype).eps if got.is_floating_point() else 0.0
        allowed = max(1e-3, 64 * rounding) if peer else noise
        scale = max(abs(bound.item()) for bound in torch.aminmax(want))
        slabs = math.ceil(want.numel() / _SLAB_CELLS)
        for some, right in zip(got.chunk(slabs), want.chunk(slabs), strict=True):
            error = some.to(torch.float64, copy=True).sub_(right).abs_()
            excess = error.sub(right.abs(), alpha=rounding).max().item()
            if not excess <= allowed * scale:  # A NaN fails too.
                worst = error.max().item()
                raise WrongResultError(f"{what} is off by {worst:.2g}, on values up to {scale:.2g}")


def reason(error: Exception) -> str:
    """Why a function that raised `error` is not timed."""
    if isinstance(error, torch.OutOfMemoryError):  # Its text is long, and differs each time.
        return "out of memory"
    text = textwrap.shorten(str(error), 400) or type(error).__name__
    return f"wrong result: {text}" if isinstance(error, WrongResultError) else text
