"""Checks and times a whole model: plain, after `convert`, and under `override`."""

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

import poolgpu
from poolgpu._cli import devices
from poolgpu._cli.bench.measuring import check
from poolgpu._cli.bench.measuring.check import WrongResultError
from poolgpu._cli.bench.results import PHASES, ModelEntry, ModelTimes, Phase, time_of
from poolgpu._cli.bench.workloads.inputs import copies_to_fill, raised
from poolgpu._cli.bench.workloads.models import Model
from poolgpu._cli.bench.workloads.problem import Step
from poolgpu._cli.timing import Contender, Setting, race

ROUNDS = 7
"""However slow a model is, since the differences are small and the noise has to be known."""
_LEARNING_RATE = 1e-3
_GRADIENT_TOLERANCE = 1e-2
"""Of the norm. A rounding can flip a ReLU, and that changes a few cells of a gradient wholly."""


def measure(model: Model, device: torch.device = devices.CPU) -> ModelEntry:
    copies = copies_to_fill(model.shape, torch.float32, device)
    model = replace(model, shape=raised(model.shape, copies))
    with poolgpu.backend("auto"):
        times = {phase: _times(model, phase, device) for phase in PHASES}
    return ModelEntry(name=model.name, shape=list(model.shape), times=times)


def _times(model: Model, phase: Phase, device: torch.device) -> ModelTimes:
    plain = _step(model, phase, device)
    wanted = plain()

    def checked(step: Step, setting: Setting) -> Contender | str:
        try:
            with setting():
                _verify(step(), wanted)
        except check.FAILURES as error:
            return check.reason(error)
        return Contender(step, setting)

    entrants = (
        Contender(plain),
        checked(_step(model, phase, device, converted=True), contextlib.nullcontext),
        checked(_step(model, phase, device), poolgpu.override),
    )
    race([entrant for entrant in entrants if isinstance(entrant, Contender)], fewest=ROUNDS)
    times = [time_of(entrant) for entrant in entrants]
    return ModelTimes(plain=times[0], convert=times[1], override=times[2])


def _step(model: Model, phase: Phase, device: torch.device, converted: bool = False) -> Step:
    """A step of a new copy of the model. It gives the result, and then any gradients."""
    network, inputs = model.made()
    network, inputs = network.to(device), [x.to(device) for x in inputs]
    if converted:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "poolgpu.convert found no pooling module")
            poolgpu.convert(network)
    if phase == "inference":
        network.eval()
        step: Step = torch.inference_mode()(lambda: [network(*inputs)])
    else:
        step = _training_step(network, inputs, model.is_inner)
    return devices.synchronised(step, device)


def _training_step(network: nn.Module, inputs: list[Tensor], is_inner: bool) -> Step:
    weights = list(network.parameters())
    leaves = [*weights, inputs[0].requires_grad_()] if is_inner else weights

    def step() -> list[Tensor]:
        y = network(*inputs)
        gradients = torch.autograd.grad(y.square().mean(), leaves)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=False):
                weight.sub_(gradient, alpha=_LEARNING_RATE)
        return [y.detach(), *gradients]

    return step


def _verify(results: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    check.verify(results[:1], wanted[:1], peer=True)
    for got, want in zip(results[1:], wanted[1:], strict=True):
        error, size = torch.dist(got, want).item(), want.norm().item()
        if not error <= _GRADIENT_TOLERANCE * size:  # A NaN fails too.
            raise WrongResultError(f"a gradient of norm {size:.2g} is off by {error:.2g}")
