"""A workload, its tensors, and the function of them that is timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from poolgpu._arguments.request import as_channels_last
from poolgpu._cli import devices
from poolgpu._cli.bench.workloads.calls import Call, Function
from poolgpu._cli.bench.workloads.inputs import Draw, Shape, copies_to_fill, noise

Step = Callable[[], Sequence[Tensor]]
"""One step of inference or training. It gives the results, and after them any gradients."""
Ways = dict[str, Callable[[], Step]]
"""A peer's ways to do a job, by name. Each does all that need not be timed, and may raise."""


@dataclass(frozen=True, eq=False)
class Workload:
    """A call on one input, and what it is compared with."""

    group: str
    name: str
    call: Call
    shape: Shape
    dtype: torch.dtype = torch.float32
    layout: torch.memory_format = torch.contiguous_format
    draw: Draw = noise
    backward: bool = True
    peers: Literal["all", "no ORT", "too slow", "none"] = "all"
    """Like "no ORT", "too slow" leaves out ONNX Runtime. It also lists torch as not timed."""
    baseline: "Workload | Literal['empty round trip'] | None" = None
    """What poolgpu's time is set against, timed in turns with it so that drift cancels."""
    series: tuple[str, int] | None = None
    """The sweep's curve that this is a point of, and its kernel size."""
    batch: int | None = None
    """The batch on an accelerator, a multiple of the shape's. With none, the input decides."""

    @property
    def label(self) -> str:
        return f"{self.group}/{self.name}"

    def copies(self, device: torch.device) -> int:
        """How many copies of its inputs make the batch on `device`."""
        if self.batch and device != devices.CPU:
            return self.batch // self.shape[0]
        return copies_to_fill(self.shape, self.dtype, device)

    def shape_on(self, device: torch.device) -> list[int]:
        return [self.copies(device) * self.shape[0], *self.shape[1:]]

    def inputs(self) -> list[Tensor]:
        """The same random tensors on every run."""
        x, *others = self.draw(self.shape, torch.Generator().manual_seed(0))
        others = [self.laid_out(each) if each.shape == x.shape else each for each in others]
        return [self.laid_out(x.to(self.dtype)), *others]

    def laid_out(self, x: Tensor) -> Tensor:
        """`x` in the `layout`, which here has a meaning at any rank."""
        return as_channels_last(x) if self.layout == torch.channels_last else x.contiguous()


class Problem(NamedTuple):
    """A workload's tensors, and the dense gradient of its result when backward is timed too."""

    inputs: list[Tensor]
    gradient: Tensor | None = None

    def step(self, function: Function) -> Step:
        """`function` on these tensors. The step returns once their device has finished."""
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


def _listed(result: Tensor | list[Tensor]) -> list[Tensor]:
    return result if isinstance(result, list) else [result]
