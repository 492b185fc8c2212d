"""`explain` plans each pooling call of a model, and leaves the model as it was."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import poolgpu
import poolgpu.functional as P
from poolgpu._engines.webgpu.device import get_device
from tests.torchscript import needs_torchscript

each_device = pytest.mark.parametrize("device", ["cpu", "meta"])


def images(device="cpu"):
    return torch.randn(2, 3, 40, 40, device=device)


@each_device
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("trains", [False, True])
def test_each_call_has_the_plan_of_its_layer(device, layout, trains, any_backend):
    stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
    pools = nn.AvgPool2d(2, 1), nn.MaxPool2d(9, 1), poolgpu.nn.GeM()
    model = poolgpu.convert(nn.Sequential(stem, *pools, nn.Flatten())).to(memory_format=layout)
    with torch.set_grad_enabled(trains):
        plan, x, expected = poolgpu.explain(model, images(device)), stem(images()), []
        for pool in pools:
            expected.append(poolgpu.explain(pool, x))
            with poolgpu.backend("torch"):
                x = pool(x)
    assert list(plan.calls) == expected
    assert (plan.output_shape, plan.backend) == ((2, 8), expected[0].backend)
    assert plan.shaders == sum((call.shaders for call in expected), ())
    assert plan.workspace_bytes == max(call.workspace_bytes for call in expected)
    assert all(call.details() in plan.details() for call in expected)
    assert pickle.loads(pickle.dumps(plan)) == plan


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.MaxPool2d(2)

    def forward(self, x, scale=1):
        x = F.avg_pool2d(self.first(x) * torch.ones(3, 1, 1), 2)
        return {"scores": P.median_pool2d(x * scale, 3)}


@each_device
def test_it_prints_a_line_for_each_call_and_lists_poolgpus(device):
    with poolgpu.backend("torch"):
        plan = poolgpu.explain(Mixed(), x=images(device), scale=2)
    assert str(plan).splitlines() == [
        "first: max_pool2d 2x3x40x40 -> 2x3x20x20, left to torch",
        "the model: avg_pool2d 2x3x20x20 -> 2x3x10x10, left to torch",
        "the model: median_pool2d 2x3x10x10 -> 2x3x3x3, backend torch",
    ]
    assert [call.output_shape for call in plan.calls] == [plan.output_shape]
    with poolgpu.override():
        plan = poolgpu.explain(nn.DataParallel(Mixed()), images(device))
    assert len(plan.calls) == 3 and f"backend webgpu ({plan.shaders[0]})" in str(plan)


def test_a_model_need_not_run_poolgpu():
    plan = poolgpu.explain(nn.ReLU(), images())
    assert (plan.calls, plan.backend, plan.shaders, str(plan)) == ((), "torch", (), "no pooling")
    plan = poolgpu.explain(poolgpu.convert(nn.LPPool2d(2, 2)), images().long())
    assert plan.calls == () and str(plan).endswith("left to torch")


class Restless(nn.Module):
    """It changes all that it can reach."""

    def __init__(self):
        super().__init__()
        self.norm, self.lazy = nn.BatchNorm2d(3, momentum=None), nn.LazyBatchNorm2d()
        self.steps, self.seen, self.total = 0, {"shapes": []}, torch.zeros(())
        self.generator = torch.Generator()

    def forward(self, x):
        self.steps += 1
        self.seen["shapes"].append(x.shape)
        self.total += torch.rand((), generator=self.generator) + random.random() + np.random.rand()
        self.norm.weight.data.mul_(2)
        self.last = F.dropout(self.lazy(self.norm(x.relu_())))
        self.norm.eval()
        return P.fractional_max_pool2d(self.last, 2, 9)


@each_device
def test_the_model_its_inputs_and_the_generators_stay_as_they_were(device):
    model, x = Restless(), images()
    twin, given = copy.deepcopy(model.norm), x.to(device, copy=True)
    pending = model.norm(x).square().sum()
    twin(x).square().sum().backward()

    def state():
        generators = torch.get_rng_state(), model.generator.get_state(), np.random.get_state()[1]
        numbers = [each.tolist() for each in generators], np.random.get_state()[2:]
        kept = list(vars(model)), model.steps, repr(model.seen), model.total.item(), repr(model)
        tensors = list(map(id, (*model.parameters(), *model.buffers())))
        return numbers, random.getstate(), kept, tensors, model.norm.training, get_device().compiles

    before = state()
    assert len(poolgpu.explain(model, given).calls) == 1
    with pytest.raises(poolgpu.ArgumentError, match="output_size"):
        poolgpu.explain(model, given[..., :4])
    assert state() == before
    assert given.is_meta or torch.equal(given, x)
    assert_close(model.norm.state_dict(), twin.state_dict())
    pending.backward()
    assert_close(model.norm.weight.grad, twin.weight.grad)
    assert model(x).shape == (2, 3, 9, 9)


@needs_torchscript
def test_a_scripted_part_stays_as_it_was():
    model = nn.Sequential(torch.jit.script(nn.BatchNorm2d(3)), poolgpu.nn.MaxPool2d(2))
    assert len(poolgpu.explain(model, images()).calls) == 1
    assert_close(model[0].state_dict(), nn.BatchNorm2d(3).state_dict())


class Greedy(nn.Module):
    def forward(self, levels):
        x = levels[0]
        while x.max() > 1:
            x = P.avg_pool1d(x, 2)
        return x


def test_a_model_may_branch_on_values_unless_it_has_none():
    x = torch.tensor([[4.0, 0, 0, 0, 0, 0, 0, 0]])
    assert [call.output_shape for call in poolgpu.explain(Greedy(), [x]).calls] == [(1, 4), (1, 2)]
    with pytest.raises(poolgpu.ArgumentError, match="Greedy cannot run on meta tensors"):
        poolgpu.explain(Greedy(), [x.to("meta")])


def test_a_model_on_a_meta_input_needs_no_memory():
    model = nn.Sequential(nn.Conv2d(1, 64, 1), nn.BatchNorm2d(64), poolgpu.nn.GlobalAvgPool())
    x = torch.empty(4096, 1, 512, 512, device="meta")
    assert poolgpu.explain(model, x).output_shape == (4096, 64, 1, 1)


def test_a_device_tensor_keeps_every_call_on_the_adapter():
    model = nn.Sequential(poolgpu.nn.MaxPool2d(2), poolgpu.nn.AvgPool2d(2))
    with poolgpu.backend("torch"):
        plan = poolgpu.explain(model, poolgpu.to_device(images()))
    assert [call.backend for call in plan.calls] == ["webgpu"] * 2
    assert plan.workspace_bytes >= plan.calls[1].workspace_bytes + images().nbytes // 4
