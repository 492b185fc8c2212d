"""A workload's tensors, and the function of them that is timed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._cli import devices
from poolgpu._cli.bench.workloads.calls import Function
from poolgpu._cli.bench.workloads.inputs import Repeat, repeated

Step = Callable[[], Sequence[Tensor]]
"""What is timed. It gives the results, and after them the input's gradient if there is one."""
Ways = dict[str, Callable[[], Step]]
"""A peer's ways to do a job, by name. Each does all that need not be timed, and may raise."""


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


def _listed(result: Tensor | list[Tensor]) -> list[Tensor]:
    return result if isinstance(result, list) else [result]
