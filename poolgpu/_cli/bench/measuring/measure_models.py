"""Checks and times a whole model: plain, after `convert`, and under `override`."""

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

import poolgpu
from poolgpu._cli import devices
from poolgpu._cli.bench.measuring.check import WrongResultError, verify
from poolgpu._cli.bench.measuring.entrants import Entrant, checked, timed
from poolgpu._cli.bench.results import PHASES, Entry, Times
from poolgpu._cli.bench.workloads.inputs import copies_to_fill
from poolgpu._cli.bench.workloads.models import Model
from poolgpu._cli.bench.workloads.workload import Step
from poolgpu._cli.timing import Contender, Setting

ROUNDS = 7
"""However slow a model is, since the differences are small and the noise has to be known."""
_SECONDS_EACH, _MORE = 4, 4
"""A quicker model gets as many rounds as fit in that time, up to so many times `ROUNDS`."""
_LEARNING_RATE = 1e-3
_GRADIENT_TOLERANCE = 1e-2
"""Of the norm. A rounding can flip a ReLU, and that changes a few cells of a gradient wholly."""


def measure(model: Model, device: torch.device) -> Entry:
    copies = copies_to_fill(model.shape, torch.float32, device)
    model = replace(model, shape=(copies * model.shape[0], *model.shape[1:]))
    with poolgpu.backend("auto"):
        times = {phase: _times(model, phase, device) for phase in PHASES}
    return Entry(name=model.name, shape=list(model.shape), times=times)


def _times(model: Model, phase: str, device: torch.device) -> Times:
    if model.is_compiled:  # The models share code, which after eight compiles would run eagerly.
        torch.compiler.reset()
    plain = _step(model, phase, device)
    wanted = plain()

    def enter(step: Step, setting: Setting) -> Entrant:
        return checked(step, setting, lambda: _verify(step(), wanted))

    converted = enter(_step(model, phase, device, converted=True), contextlib.nullcontext)
    overridden = enter(_step(model, phase, device), poolgpu.override)
    field = {"plain": Contender(plain), "convert": converted, "override": overridden}
    affordable = int(_SECONDS_EACH / max(*Contender(plain).turn(), 1e-3))
    return cast(Times, timed(field, fewest=min(max(affordable, ROUNDS), _MORE * ROUNDS)))


def _step(model: Model, phase: str, device: torch.device, converted: bool = False) -> Step:
    """A step of a new copy of the model. It gives the result, and then any gradients."""
    network, inputs = model.made()
    network, inputs = network.to(device), [x.to(device) for x in inputs]
    if converted:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "poolgpu.convert found no pooling module")
            poolgpu.convert(network)
    if model.is_compiled:
        network = cast(nn.Module, torch.compile(network, dynamic=False))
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
    verify(results[:1], wanted[:1], peer=True)
    for got, want in zip(results[1:], wanted[1:], strict=True):
        error, size = torch.dist(got, want).item(), want.norm().item()
        if not error <= _GRADIENT_TOLERANCE * size:  # A NaN fails too.
            raise WrongResultError(f"a gradient of norm {size:.2g} is off by {error:.2g}")
