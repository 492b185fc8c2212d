"""Whole models are timed only where poolgpu gives the plain model's results."""

from dataclasses import replace

import pytest
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

import poolgpu
from poolgpu._cli import devices
from poolgpu._cli.bench.measuring.measure_models import measure
from poolgpu._cli.bench.workloads.models import MODELS
from poolgpu._cli.main import main
from poolgpu._dispatch import backend
from tests.cli.conftest import TOY_MODEL


class Names(TorchFunctionMode):
    """Notes the name of each torch function that is called."""

    def __init__(self):
        self.seen = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.add(function.__name__)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "model", [m for m in MODELS if not m.is_compiled], ids=lambda model: model.name
)
def test_every_model_pools_and_is_made_the_same_each_time(model):
    small = replace(model, shape=(2, model.shape[1], 32, 32))
    with Names() as names:
        first, second = (network(*inputs) for network, inputs in (small.made(), small.made()))
    assert first.equal(second) and any("pool" in name for name in names.seen)


def test_the_resnet_has_the_weights_of_resnet_18():
    network, _ = replace(MODELS[0], shape=(1, 3, 1, 1)).made()
    assert sum(weight.numel() for weight in network.parameters()) == 11_689_512


@pytest.mark.filterwarnings("ignore:poolgpu.convert cannot change")  # It sees the spy's code.
def test_a_model_is_timed_three_ways_on_the_default_backend(monkeypatch):
    seen, theirs, forward = set(), F.max_pool2d, nn.Conv2d.forward

    def spy(self, x):
        seen.add((backend.current(), F.max_pool2d is theirs))
        return forward(self, x)

    monkeypatch.setattr(nn.Conv2d, "forward", spy)
    for times in measure(TOY_MODEL, devices.CPU)["times"].values():
        assert list(times) == ["plain", "convert", "override"]
        assert all(time["seconds"] > 0 and time["noise"] >= 0 for time in times.values())
    assert seen == {("auto", True), ("auto", False)} and F.max_pool2d is theirs


@pytest.mark.parametrize(
    ("spoil", "failed"),
    [(lambda y: y + 0.01, ["inference", "training"]), (lambda y: 2 * y - y.detach(), ["training"])],
    ids=["result", "gradient"],
)
def test_a_model_that_differs_from_the_plain_one_fails_the_run(
    spoil, failed, only, monkeypatch, capsys
):
    only(TOY_MODEL)
    right = poolgpu.nn.MaxPool2d.forward
    monkeypatch.setattr(poolgpu.nn.MaxPool2d, "forward", lambda self, x: spoil(right(self, x)))
    assert main(["bench"]) == 1
    lines = capsys.readouterr().err.partition("was not timed, on\n")[2].splitlines()
    assert [line.partition(": wrong result")[0].strip() for line in lines] == [
        f"models/toy model, {phase}, convert" for phase in failed
    ]
