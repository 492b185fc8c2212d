"""`explain` says what a call would do, and is held to what the call then does."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import poolgpu
import poolgpu.functional as P
from poolgpu._engines.webgpu.device import get_device
from tests.calls import CALLS
from tests.oracle import Call, Mask, operands
from tests.watch import limited, watching


def enlarged(call):
    """Large enough that the pool's rounding hides no forgotten buffer."""
    mask = {"mask": Mask((3, 1, 211))} if "mask" in call.arguments else {}
    return replace(call, shape=(*call.shape[:-2], 200, 211), arguments=call.arguments | mask)


LARGE = {name: enlarged(call) for name, call in CALLS.items()} | {
    "scan": Call("max_pool2d", (2, 3, 200, 211), {"kernel_size": 31, "stride": 1}),
    "levels": Call("adaptive_avg_pool1d", (2, 3, 40_001), {"output_size": 3}),
    "median radix": Call("median_pool2d", (2, 3, 200, 211), {"kernel_size": 9, "stride": 3}),
}


@pytest.fixture(scope="module", autouse=True)
def _no_dead_results():
    """One that was collected during a call would lower the pool's count."""
    gc.collect()


def measure(function, x, arguments):
    """A call's outputs, passes, and peak device memory. No shader runs, as only sizes matter."""
    pool = get_device().pool
    pool.reset_peak()
    before = pool.in_use_bytes
    with watching(dry=True) as runs:
        outputs = tree_leaves(function(x, **arguments))
    return outputs, tuple(step.variant for step in runs.passes), pool.peak_bytes - before


def nbytes(*tensors):
    return sum(t.shape.numel() * t.dtype.itemsize for t in tensors)


@pytest.mark.parametrize("trains", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("name", LARGE)
def test_it_foretells_the_shape_passes_and_workspace(name, trains):
    function, (x, arguments) = LARGE[name].target(), operands(LARGE[name])
    x.requires_grad_(trains and x.is_floating_point())
    explained = poolgpu.explain(function, x, **arguments)
    outputs, shaders, peak = measure(function, x, arguments)
    assert explained.output_shape == outputs[0].shape
    assert explained.shaders == shaders
    assert len(str(explained).splitlines()) <= 8
    assert peak - nbytes(x, *outputs) <= explained.workspace_bytes <= 3 * peak


@pytest.mark.parametrize("name", LARGE)
def test_workspace_bounds_a_call_in_pieces(name):
    function, (x, arguments) = LARGE[name].target(), operands(LARGE[name])
    binding_bytes = 1 << (19 if "unpool" in name else 16)
    with limited(binding_bytes=binding_bytes):
        explained = poolgpu.explain(function, x, **arguments)
        outputs, shaders, peak = measure(function, x, arguments)
    assert len(explained.shaders) >= len(shaders) > 1
    # The input is never whole on the device, so at most one binding of it is excused.
    assert peak - 2 * binding_bytes <= explained.workspace_bytes
    assert peak - nbytes(x, *outputs) <= explained.workspace_bytes < peak + nbytes(x, *outputs)


@pytest.mark.parametrize("name", ["avg", "max", "max permuted", "min half", "avg masked", "scan"])
def test_workspace_bounds_a_call_on_a_device_tensor(name):
    function, (x, arguments) = LARGE[name].target(), operands(LARGE[name])
    x = poolgpu.to_device(x)
    outputs, _, peak = measure(function, x, arguments)
    assert peak - nbytes(*outputs) <= poolgpu.explain(function, x, **arguments).workspace_bytes


def test_one_pass_needs_no_workspace_but_for_staging():
    x = torch.empty(4, 8, 128, 128)
    staged = 0 if get_device().shares_memory else x.nbytes + x.nbytes // 4
    assert poolgpu.explain(P.max_pool2d, x, 2).workspace_bytes == staged


def test_it_runs_nothing_and_draws_nothing():
    state, pool = torch.get_rng_state(), get_device().pool
    pool.reset_peak()
    before = pool.in_use_bytes, get_device().compiles
    poolgpu.explain(P.fractional_max_pool2d, torch.empty(2, 3, 90, 90), 7, 11)
    assert (pool.peak_bytes, get_device().compiles) == before
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_meta_tensor_or_a_module_will_do(layout, backend):
    x = torch.empty(4, 8, 56, 56, memory_format=layout)
    expected = poolgpu.explain(P.max_pool2d, x, 3, stride=2)
    assert poolgpu.explain(poolgpu.nn.MaxPool2d(3, 2), x.to("meta")) == expected
    assert ("channels-last" in expected.shaders) == (layout == torch.channels_last)


def test_a_module_may_have_parameters_or_several_layers():
    x = torch.empty(4, 8, 56, 56)
    layers = [poolgpu.nn.AvgPool2d(3, 1, 1), poolgpu.nn.GeM()]
    explained = poolgpu.explain(torch.nn.Sequential(*layers), x)
    assert explained.output_shape == (4, 8, 1, 1)
    assert explained.shaders == sum((poolgpu.explain(layer, x).shaders for layer in layers), ())


def test_an_array_will_do():
    x = np.zeros((1, 2, 8), np.float32)[..., ::-1]
    assert poolgpu.explain(poolgpu.onnx.max_pool, x, kernel_shape=[3]).output_shape == (1, 2, 6)


def test_an_input_of_many_gigabytes_needs_no_memory():
    x = torch.empty(64, 1, 16_384, 16_384, device="meta")
    explained = poolgpu.explain(P.avg_pool2d, x, 3, 2, 1)
    assert len(explained.shaders) >= x.nbytes // get_device().limits.binding_bytes
    assert " times:" in explained.details()
    assert len(explained.details().splitlines()) < 200
    assert len(str(explained).splitlines()) <= 8


def test_an_empty_batch_has_no_passes():
    explained = poolgpu.explain(P.avg_pool2d, torch.empty(0, 3, 8, 8), 2)
    assert (explained.output_shape, explained.shaders) == ((0, 3, 4, 4), ())
    assert explained.workspace_bytes == 0


def test_it_prints_why_each_variant_was_taken_or_refused():
    plan = poolgpu.explain(P.avg_pool2d, torch.empty(4, 8, 128, 128), 63, 1)
    for text in str(plan), plan.details():
        assert text.startswith("output (4, 8, 66, 66)") and "took scan: " in text
    assert "refused k2s2-vec4: the window is not 2x2" in plan.details()
    assert plan.calls == (plan,)


X = torch.empty(1, 1, 8, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("avg_pool2d", X, 2), "fn must be"),
        ((torch.nn.functional.avg_pool2d, X, 2), "runs no shader"),
        ((len, X), "runs no shader"),
        ((P.avg_pool2d, [1.0, 2.0], 2), "input must be a tensor"),
        ((P.avg_pool2d, X, 0), "kernel_size"),
        ((P.avg_pool2d, X.to_sparse(), 2), "input"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(poolgpu.ArgumentError, match=message):
        poolgpu.explain(*arguments)
    assert P.avg_pool1d(torch.ones(1, 2), 2).item() == 1
