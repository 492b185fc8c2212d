"""Converted networks train as they did with torch's pooling."""

import copy

import pytest
import torch

import poolgpu
from examples import convert_networks


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("network", convert_networks.NETWORKS)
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


@pytest.mark.parametrize("network", convert_networks.NETWORKS)
def test_a_converted_network_runs_none_of_torchs_pooling(network):
    def torch_poolings(model):
        with torch.profiler.profile() as profile, poolgpu.backend("webgpu"):
            convert_networks.train(model, network.targets, steps=1)
        names = {event.name for event in profile.events()}
        return {name for name in names if name.startswith("aten::") and "pool" in name}

    assert torch_poolings(network())
    assert not torch_poolings(poolgpu.convert(network()))


def test_the_script_reports_every_network(capsys):
    convert_networks.main()
    assert capsys.readouterr().out.count("weights differ by at most") == 3
