"""Converted networks train as they did with torch's pooling."""

import copy
import itertools
from functools import partial

import pytest
import torch

import poolgpu
from examples import convert_networks
from tests.watch import FULL

LAYOUTS = (torch.contiguous_format, torch.channels_last)
CASES = list(itertools.product(convert_networks.NETWORKS, LAYOUTS))
if not FULL:  # Each case compiles its own shaders. These have every network, and both layouts.
    CASES = [CASES[i] for i in (1, 2, 4)]


@pytest.mark.parametrize(("network", "layout"), CASES)
def test_both_poolings_reach_the_same_losses_and_weights(network, layout):
    torch.manual_seed(0)
    plain = network().to(memory_format=layout)
    converted = poolgpu.convert(copy.deepcopy(plain))

    wanted = convert_networks.train(plain, network.targets)
    with poolgpu.backend("webgpu"):
        losses = convert_networks.train(converted, network.targets)

    assert losses[-1] < 0.8 * losses[0]
    assert losses == pytest.approx(wanted, abs=1e-5)
    torch.testing.assert_close(converted.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("network", "layout"), CASES)
def test_a_converted_network_runs_none_of_torchs_pooling(network, layout):
    def torch_poolings(model):
        with torch.profiler.profile() as profile, poolgpu.backend("webgpu"):
            convert_networks.train(model, network.targets, steps=1)
        names = {event.name for event in profile.events()}
        return {name for name in names if name.startswith("aten::") and "pool" in name}

    assert torch_poolings(network().to(memory_format=layout))
    assert not torch_poolings(poolgpu.convert(network().to(memory_format=layout)))


def test_the_script_reports_every_network(monkeypatch, capsys):
    monkeypatch.setattr(convert_networks, "train", partial(convert_networks.train, steps=2))
    with poolgpu.backend("auto"):
        convert_networks.main()
    assert capsys.readouterr().out.count("weights differ by at most") == 3
