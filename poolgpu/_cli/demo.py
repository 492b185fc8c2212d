"""`python -m poolgpu demo`: one network trained twice, with torch's pooling and with poolgpu's."""

import copy
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

import poolgpu
from poolgpu._cli import devices, machine
from poolgpu._cli.bench.workloads.workload import Problem
from poolgpu._cli.errors import CommandError
from poolgpu._cli.markdown import Record, figure, records, shape
from poolgpu._cli.timing import Contender, race

STEPS, BATCH, SIDE, CLASSES = 30, 32, 64, 4
POOLS = ("stem", "context", "shrink", "head")
TOLERANCE = 1e-2
"""Training magnifies rounding, so this is far above it. A wrong pooling differs by far more."""


def run(device: torch.device) -> None:
    """Trains through the shaders on the CPU, and through the default backend on an accelerator."""
    print(machine.summary(machine.describe(device=device)), end="\n\n")
    torch.manual_seed(0)
    theirs = _network().to(device)
    ours = poolgpu.convert(copy.deepcopy(theirs))
    with (
        poolgpu.backend("webgpu" if device == devices.CPU else "auto"),
        # Otherwise cuDNN's own rounding would drive the two networks apart.
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
    ):
        _train(ours, theirs, device)
        _show_layers(ours, theirs, device)


def _network() -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 8, 5, padding=2),
            norm1=nn.BatchNorm2d(8),
            stem=nn.MaxPool2d(3, 2, 1),
            conv2=nn.Conv2d(8, 16, 3, padding=1),
            context=nn.MaxPool2d(13, 1, 6),
            shrink=nn.AvgPool2d(2),
            conv3=nn.Conv2d(16, 32, 1),
            norm3=nn.BatchNorm2d(32),
            act=nn.SiLU(),
            head=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            classify=nn.Linear(32, CLASSES),
        )
    )


def _batch(device: torch.device) -> tuple[Tensor, Tensor]:
    """Noisy images of stripes, and the directions that they run in."""
    labels = torch.randint(CLASSES, (BATCH,))
    angle = (labels * math.pi / CLASSES).view(-1, 1, 1, 1)
    line = torch.arange(SIDE)
    across = line * angle.cos() + line[:, None] * angle.sin()
    stripes = torch.sin(across + 2 * math.pi * torch.rand_like(angle))
    return (stripes + torch.randn_like(stripes)).to(device), labels.to(device)


def _train(ours: nn.Module, theirs: nn.Module, device: torch.device) -> None:
    wait = " The first step compiles the shaders." if device == devices.CPU else ""
    print(
        f"Training one network twice to tell the direction of stripes in {SIDE}x{SIDE} noise: as\n"
        f"it is, and after poolgpu.convert(model).{wait}\n\n"
        "step  poolgpu's loss  torch's loss"
    )
    models = ours, theirs
    optimizers = {m: torch.optim.SGD(m.parameters(), lr=0.05, momentum=0.8) for m in models}

    def train(model: nn.Module) -> float:
        optimizers[model].zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizers[model].step()
        return loss.item()

    losses = []
    for step in range(1, STEPS + 1):
        images, labels = _batch(device)
        losses.append((train(ours), train(theirs)))
        if step == 1 or step % 5 == 0:
            print("{:4}  {:14.6f}  {:12.6f}".format(step, *losses[-1]), flush=True)

    loss_gap = _gap(*torch.tensor(losses, dtype=torch.float64).T)
    weight_gap = _gap(*(nn.utils.parameters_to_vector(model.parameters()) for model in models))
    print(f"\nThe losses differ by at most {loss_gap:.1e}, and the weights by {weight_gap:.1e}.")
    if not (loss_gap < TOLERANCE and weight_gap < TOLERANCE):
        raise CommandError("poolgpu and torch disagree")
    steps = [devices.synchronised(partial(train, model), device) for model in models]
    times = _milliseconds(steps, device)
    taken = ", ".join(f"{name} {time}" for name, time in times.items())
    print(f"A step, in ms: {taken}. `default` is poolgpu's default backend.\n", flush=True)


def _milliseconds(steps: Sequence[Callable[[], object]], device: torch.device) -> Record:
    """Times poolgpu's step and torch's. On the CPU, poolgpu's runs in the shaders too."""
    ours, theirs = steps
    default = Contender(ours, partial(poolgpu.backend, "auto"))
    with default.setting():
        ours()
    contenders = {"shaders": Contender(ours)} if device == devices.CPU else {}
    contenders |= {"default": default, "torch": Contender(theirs)}
    race(list(contenders.values()))
    return {name: figure(1e3 * contender.seconds) for name, contender in contenders.items()}


def _show_layers(ours: nn.Sequential, theirs: nn.Sequential, device: torch.device) -> None:
    x, _ = _batch(device)
    rows, plans = [], {}
    for (name, our_layer), their_layer in zip(ours.named_children(), theirs, strict=True):
        y = their_layer(x).detach()
        if name in POOLS:
            plans[name] = poolgpu.explain(our_layer, x)
            problem = Problem([x], torch.randn_like(y))
            steps = problem.step(our_layer), problem.step(their_layer)
            gap = max(map(_gap, steps[0](), steps[1]()))
            row = {"layer": name, "module": type(our_layer).__name__, "input": shape(x.shape)}
            if device == devices.CPU:
                row["forward shaders"] = ", ".join(plans[name].shaders)
            rows.append(row | {"difference": f"{gap:.1e}"} | _milliseconds(steps, device))
        x = y
    print("Each pooling layer alone, forward and backward, in ms with any transfers:\n")
    print(records(rows, list(rows[0]).index("difference")))
    print(f"\npoolgpu.explain(model.context, x) says why:\n\n{plans['context']}")


def _gap(a: Tensor, b: Tensor) -> float:
    return (a - b).abs().max().item()
