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
from poolgpu._cli.errors import CommandError
from poolgpu._cli.markdown import figure, table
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
    trainers = [_trainer(model) for model in models]
    losses = []
    for step in range(1, STEPS + 1):
        batch = _batch(device)
        our_loss, their_loss = (train(*batch) for train in trainers)
        losses.append((our_loss, their_loss))
        if step == 1 or step % 5 == 0:
            print(f"{step:4}  {our_loss:14.6f}  {their_loss:12.6f}", flush=True)

    loss_gap = _gap(*torch.tensor(losses, dtype=torch.float64).T)
    weight_gap = _gap(*(nn.utils.parameters_to_vector(model.parameters()) for model in models))
    print(f"\nThe losses differ by at most {loss_gap:.1e}, and the weights by {weight_gap:.1e}.")
    if not (loss_gap < TOLERANCE and weight_gap < TOLERANCE):
        raise CommandError("poolgpu and torch disagree")
    times = _milliseconds([partial(train, *batch) for train in trainers], device)
    if "shaders" in times:
        taken = f"{times['shaders']} ms with poolgpu's shaders, {times['default']} ms with its"
    else:
        taken = f"{times['default']} ms with poolgpu's"
    print(
        f"A step takes {taken} default backend,\nand {times['torch']} ms with torch.\n", flush=True
    )


def _trainer(model: nn.Module) -> Callable[[Tensor, Tensor], float]:
    """A function that trains `model` on one batch, and gives the loss."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.8)

    def train(images: Tensor, labels: Tensor) -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return train


def _milliseconds(steps: Sequence[Callable[[], object]], device: torch.device) -> dict[str, str]:
    """Times poolgpu's step and torch's. On the CPU, poolgpu's runs in the shaders too."""
    ours, theirs = (devices.synchronised(step, device) for step in steps)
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
            gradient = torch.randn_like(y)
            steps = _step(our_layer, x, gradient), _step(their_layer, x, gradient)
            gap = max(map(_gap, steps[0](), steps[1]()))
            shape = "x".join(map(str, x.shape))
            row = {"layer": name, "module": type(our_layer).__name__, "input": shape}
            if device == devices.CPU:
                row["forward shaders"] = ", ".join(plans[name].shaders)
            rows.append(row | {"difference": f"{gap:.1e}"} | _milliseconds(steps, device))
        x = y
    print("Each pooling layer alone, forward and backward, in ms with any transfers:\n")
    header = list(rows[0])
    print(table(header, [list(row.values()) for row in rows], header.index("difference")))
    print(f"\npoolgpu.explain(model.context, x) says why:\n\n{plans['context']}")


def _step(layer: nn.Module, x: Tensor, gradient: Tensor) -> Callable[[], list[Tensor]]:
    leaf = x.detach().requires_grad_()

    def step() -> list[Tensor]:
        y = layer(leaf)
        return [y, *torch.autograd.grad(y, leaf, gradient)]

    return step


def _gap(a: Tensor, b: Tensor) -> float:
    return (a - b).abs().max().item()
