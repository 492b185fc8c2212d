"""What a user stored with any release must still open.

A release that changes what modules store adds its files with `python -m tests.nn.test_stored
VERSION`. The files of earlier releases are never written again.
"""

import copy
import pickle
import pickletools
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import nn

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = ["0.1", "0.1-statistics"]
CONVERTED_VERSIONS = ["0.2"]


def module_of(name):
    """An instance of the class `name`, with options in use, and its inputs."""
    rank = next((int(letter) for letter in name if letter.isdigit()), 2)
    x = torch.rand(1, 2, *[4] * rank)
    cls = getattr(nn, name)
    if "Unpool" in name:
        return cls(2), torch.nn.functional.__dict__[f"max_pool{rank}d_with_indices"](x, 2)
    if "Fractional" in name:
        return cls(2, 2, _random_samples=torch.rand(1, 2, rank)), (x,)
    if "Adaptive" in name:
        return cls(3), (x,)
    if "Global" in name:
        return cls(dim=-1, keepdim=False, mask=torch.tensor([1, 0, 1, 1])), (x,)
    if name.startswith("RoI"):
        return cls(2, 0.5, *[2] * (name == "RoIAlign")), (x, torch.tensor([[0.0, 1, 0, 7, 5]]))
    if name == "SegmentPool":
        return cls("std", dim=-1, correction=0), (x, torch.tensor([1, 3]))
    if name == "GeM":
        return cls(torch.tensor([2.0, 3.5])), (x,)
    first = (3,) if name.startswith("LP") else (0.3,) if name == "QuantilePool" else ()
    options = {"padding": "same", "padding_mode": "replicate"}
    if name.endswith("Pool") and name != "BlurPool":
        options |= {"footprint": torch.ones(3, 3).triu().bool(), "dim": (3, 2), "min_count": 2}
    return cls(*first, 3, 2, **options), (x,)


def weighted_model():
    return torch.nn.Sequential(
        nn.FractionalMaxPool2d(2, 3, _random_samples=torch.rand(1, 2, 2)),
        nn.AvgPool2d(2, 1, mask=torch.ones(3)),
        nn.GeM(),
    )


def converted_model():
    """One module has options and a mask, and the model holds a function of `override`."""
    model = torch.nn.Sequential(
        torch.nn.MaxPool2d(3, 2, 1),
        torch.nn.AvgPool2d(3, 1),
        torch.nn.LPPool2d(2, 2, 1),
        torch.nn.FractionalMaxPool2d(2, 3, _random_samples=torch.rand(1, 2, 2)),
        torch.nn.AdaptiveAvgPool2d(2),
    )
    pool = poolgpu.convert(model)[1]
    pool.padding, pool.padding_mode, pool.mask = "same", "reflect", torch.arange(6) % 3 > 0
    with poolgpu.override():
        model.function = torch.nn.functional.max_pool2d
    return model


def public_objects():
    """Every public function and class, by its dotted name."""
    modules = (poolgpu, poolgpu.functional, poolgpu.onnx, nn)
    named = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    return {name: value for name, value in named.items() if callable(value)}


def store(version):
    plan = poolgpu.explain(poolgpu.functional.avgpool2d, torch.empty(16, 64, 112, 112), 2)
    stored = public_objects(), poolgpu.adapter_info(), plan
    (FIXTURES / f"objects-{version}.pickle").write_bytes(pickle.dumps(stored))

    pairs = [module_of(name) for name in nn.__all__]
    model, x = weighted_model(), torch.rand(1, 2, 6, 6)
    with torch.no_grad(), poolgpu.backend("torch"):
        model[-1].p.fill_(2.25)
        modules = [(module, inputs, module(*inputs)) for module, inputs in pairs]
        torch.save(modules, FIXTURES / f"modules-{version}.pt")
        torch.save((model.state_dict(), x, model(x)), FIXTURES / f"state-{version}.pt")
    store_converted(version)


def store_converted(version):
    model, x = converted_model(), torch.rand(1, 2, 12, 12)
    with poolgpu.backend("torch"):
        torch.save((model, x, model(x)), FIXTURES / f"converted-{version}.pt")


@pytest.mark.parametrize("version", CONVERTED_VERSIONS)
def test_a_stored_converted_model_still_runs_poolgpu(version):
    model, x, expected = torch.load(FIXTURES / f"converted-{version}.pt", weights_only=False)
    assert_close(model(x), expected)
    assert {type(each).__module__ for each in model} == {"torch.nn.modules.pooling"}
    assert len(poolgpu.explain(model, x).calls) == 5
    assert model.function(x, 3, 1, "same").shape == x.shape


def test_a_converted_model_stores_no_private_name():
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(converted_model()))]
    words = {word for word in words if isinstance(word, str)}
    assert {word for word in words if "poolgpu" in word} == {"poolgpu"}
    plain = {*vars(torch.nn.Module()), "_random_samples", "_rebuild_tensor_v2", "_load_from_bytes"}
    assert {word for word in words if word.startswith("_")} <= plain


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_modules_still_run(version, on_tensor_ops):
    modules = torch.load(FIXTURES / f"modules-{version}.pt", weights_only=False)
    assert len(modules) > 30
    for module, inputs, expected in modules:
        assert type(module).__module__ == "poolgpu.nn"
        assert_close(module(*inputs), expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_state_dict_still_loads(version):
    state, x, expected = torch.load(FIXTURES / f"state-{version}.pt")
    model = weighted_model()
    model.load_state_dict(state)
    assert_close(model(x), expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_functions_and_their_reports_still_load(version):
    objects, adapter, plan = pickle.loads((FIXTURES / f"objects-{version}.pickle").read_bytes())
    assert len(objects) > 100
    assert objects.items() <= public_objects().items()
    assert (type(adapter), adapter.kind) == (type(poolgpu.adapter_info()), "software")
    assert plan.shaders == ("k2s2-vec4",) and "took k2s2-vec4" in repr(plan)
    assert plan.calls == (plan,) and "took k2s2-vec4" in plan.details()


def test_a_pickle_of_a_function_or_a_class_names_only_its_public_module():
    for name, thing in public_objects().items():
        assert f"{thing.__module__}.{thing.__qualname__}" == name
        assert pickle.loads(pickle.dumps(thing)) is thing


def test_a_stored_handle_of_override_still_loads():
    handle = pickle.loads(b"\x80\x02cpoolgpu._patch\nOverride\n)\x81.")
    with handle:
        assert torch.nn.functional.max_pool2d.__module__ == "poolgpu"


@pytest.mark.parametrize("name", nn.__all__)
def test_a_pickle_names_only_the_public_module(name):
    module, _ = module_of(name)
    stored = pickle.dumps(module)
    words = {word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)}
    assert {word for word in words if "poolgpu" in word} == {"poolgpu.nn"}
    for copied in (pickle.loads(stored), copy.deepcopy(module)):
        assert (type(copied), repr(copied)) == (type(module), repr(module))


def test_a_module_stored_before_an_option_existed_gets_its_default():
    module, x = nn.LPPool2d(2, 2), torch.rand(1, 1, 4, 4)
    for option in ("padding", "dilation", "padding_mode", "padding_value", "exact_fit", "absolute"):
        delattr(module, option)
    assert_close(module(x), torch.nn.LPPool2d(2, 2)(x))


if __name__ == "__main__":
    store(sys.argv[1])
