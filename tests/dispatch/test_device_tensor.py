"""A `DeviceTensor` gives what a torch tensor does, without the transfers."""

import contextlib
import copy
import gc
import pickle
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only

import poolgpu
import poolgpu.functional as P
from poolgpu import DeviceTensor, to_device
from poolgpu._engines.webgpu.device import Job, get_device
from poolgpu._engines.webgpu.runner import Runner
from tests.calls import CALLS, SHAPE
from tests.oracle import FLOATS, INTEGERS, operands
from tests.processes import in_new_process
from tests.watch import limited, watching


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def assert_same(got, expected):
    for ours, theirs in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        assert isinstance(ours, DeviceTensor)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        torch.testing.assert_close(ours.to_torch(), theirs, rtol=0, atol=0, equal_nan=True)


@contextlib.contextmanager
def transfers():
    """The direction of each transfer made inside, with its bytes."""
    made = []

    def spy(name, direction):
        method = getattr(Job, name)

        def noting(job, first, *rest):
            made.append((direction, getattr(first, "nbytes", first)))
            return method(job, first, *rest)

        return noting

    directions = {"upload": "in", "read": "out", "drain": "out"}
    with mock.patch.multiple(Job, **{name: spy(name, way) for name, way in directions.items()}):
        yield made


@pytest.mark.parametrize("companions", ["on the host", "on the device"])
@pytest.mark.parametrize("name", CALLS)
def test_every_family_gives_what_it_gives_on_the_host(name, companions):
    function, (x, arguments) = CALLS[name].target(), operands(CALLS[name], values="normal")
    expected = function(x, **arguments)
    if companions == "on the device":
        arguments = tree_map_only(torch.Tensor, to_device, arguments)
    resident = to_device(x)
    with mock.patch.object(Runner, "execute", autospec=True, side_effect=Runner.execute) as on_host:
        got = function(resident, **arguments)
    assert_same(got, expected)
    # Constant padding under an overhang is the one case here that the host has to pad.
    assert on_host.called == (name == "avg constant")


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_a_round_trip_keeps_the_bits_and_shares_no_memory(dtype):
    x = random(3, 5).mul(50).abs().to(getattr(torch, dtype))
    expected, resident = x.clone(), to_device(x)
    x.zero_()
    resident.to_torch().zero_()
    assert_same(resident, expected)


def test_channels_last_is_kept():
    x = random(*SHAPE).contiguous(memory_format=torch.channels_last)
    y = P.max_pool2d(to_device(x), 3, 2, 1).to_torch()
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(y, F.max_pool2d(x, 3, 2, 1))


def test_a_chain_pays_for_one_transfer_each_way():
    x = random(*SHAPE)
    with transfers() as made:
        opened = P.max_pool2d(P.min_pool2d(to_device(x), 3, 1, 1), 3, 1, 1)
        y = poolgpu.nn.MaxPool2d(2)(opened).to_torch()
    assert [kind for kind, _ in made] == ["in", "out"]
    assert torch.equal(y, F.max_pool2d(F.max_pool2d(-F.max_pool2d(-x, 3, 1, 1), 3, 1, 1), 2))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_indices_go_into_unpooling_and_only_their_range_comes_back(layout):
    x = random(*SHAPE).contiguous(memory_format=layout)
    resident = to_device(x)
    with transfers() as made:
        y = P.max_unpool2d(*P.max_pool2d(resident, 2, return_indices=True), 2, output_size=(9, 11))
    assert made == [("out", 8)] * 2
    expected = F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=(9, 11))
    assert_same(y, expected)


@pytest.mark.parametrize("stray", [-1, 4, 2**40])
def test_an_index_out_of_range_is_named(stray):
    indices = to_device(torch.tensor([[[0, stray]]]))
    with pytest.raises(poolgpu.ArgumentError, match=f"index {stray}:"):
        P.max_unpool1d(to_device(torch.ones(1, 1, 2)), indices, 2)


def test_the_input_may_be_a_keyword_or_stay_on_the_host():
    x, mask = random(*SHAPE), random(9, 11) > 0
    expected = P.avg_pool2d(x, 3, mask=mask)
    assert_same(P.avg_pool2d(input=to_device(x), kernel_size=3, mask=mask), expected)
    assert_same(P.avg_pool2d(x, 3, mask=to_device(mask)), expected)


@pytest.mark.parametrize(
    "pool",
    [
        pytest.param(lambda x: P.max_pool2d(x, 3, 2, 1, return_indices=True), id="smaller"),
        pytest.param(lambda x: P.adaptive_avg_pool2d(x, (20, 23)), id="larger"),
    ],
)
@pytest.mark.parametrize("binding_bytes", [1024, 2560])
def test_tensors_may_be_larger_than_a_binding(pool, binding_bytes):
    x = random(*SHAPE)
    with limited(binding_bytes=binding_bytes):
        assert_same(pool(to_device(x)), pool(x))


def test_an_empty_batch():
    x = torch.empty(0, 3, 8, 8)
    expected = P.max_pool2d(x, 2, return_indices=True)
    assert_same(P.max_pool2d(to_device(x), 2, return_indices=True), expected)


@pytest.mark.parametrize("setting", ["auto", "torch", "webgpu"])
def test_shaders_run_whatever_the_backend_setting(setting):
    x = random(*SHAPE)
    with poolgpu.backend(setting), watching() as runs:
        assert_same(P.max_pool2d(to_device(x), 2), F.max_pool2d(x, 2))
    assert runs.passes


def test_memory_goes_back_with_the_last_reference():
    gc.collect()
    pool = get_device().pool
    before = pool.in_use_bytes
    y = P.max_pool2d(to_device(random(*SHAPE)), 3, 2, 1, return_indices=True)
    assert pool.in_use_bytes > before
    del y
    assert pool.in_use_bytes == before


def test_it_can_be_printed_copied_and_pickled():
    x = random(2, 3)
    resident = to_device(x)
    assert repr(resident) == "DeviceTensor(shape=(2, 3), dtype=torch.float32)"
    assert to_device(resident) is resident
    assert_same([copy.deepcopy(resident), pickle.loads(pickle.dumps(resident))], [x, x])


def test_a_gradient_is_refused():
    x, module = random(*SHAPE), poolgpu.nn.GeM()
    with pytest.raises(poolgpu.ArgumentError, match="requires_grad=True"):
        to_device(x.clone().requires_grad_())
    with pytest.raises(poolgpu.ArgumentError, match="requires_grad=True"):
        module(to_device(x))
    with torch.no_grad():
        assert_same(module(to_device(x)), module(x))


@pytest.mark.parametrize(
    "x",
    [
        [1.0],
        torch.ones(2, dtype=torch.complex64),
        torch.ones(2).to_sparse(),
        torch.ones(2).to("meta"),
    ],
    ids=["list", "complex", "sparse", "meta"],
)
def test_to_device_refuses_what_it_cannot_hold(x):
    with pytest.raises(poolgpu.ArgumentError, match=r"^x "):
        to_device(x)


@pytest.mark.parametrize(
    "function",
    [torch.relu, lambda x: F.max_pool2d(x, 2), torch.nn.Conv2d(3, 3, 1), torch.ones(1).add],
)
def test_torchs_functions_point_to_to_torch(function):
    with pytest.raises(TypeError, match=r"\.to_torch\(\)"):
        function(to_device(random(*SHAPE)))


def test_a_bad_argument_is_refused_as_on_the_host():
    resident = to_device(torch.arange(4.0)[None])
    with pytest.raises(poolgpu.ArgumentError, match="kernel_size=0"):
        P.max_pool1d(resident, 0)
    assert P.max_pool1d(resident, 2).to_torch().tolist() == [[1, 3]]


@in_new_process()
def test_a_download_under_torchs_modes_does_not_crash():
    for side in (8, 200):
        x = random(1, 2, side, side)
        resident = to_device(x)
        doubled = torch.func.functionalize(lambda a, r=resident: a + r.to_torch())(x)
        assert torch.equal(doubled, 2 * x)
        with FakeTensorMode(allow_non_fake_inputs=True):
            real = resident.to_torch()
        assert torch.equal(real, x)
