"""A result is an ordinary tensor, in memory that torch allocated."""

import random

import pytest
import torch
from torch.utils._pytree import tree_leaves

import poolgpu
import poolgpu.functional as pf
from poolgpu._engines.tensor import scratch
from poolgpu._engines.webgpu import transfer
from poolgpu._engines.webgpu.device import get_device
from tests.oracle import FAMILIES, Knobs, operands, random_call
from tests.robustness.support import expected, image, pool
from tests.watch import FULL, limited, watching


def assert_ordinary(tensor):
    """Ruins `tensor`, by growing it."""
    tensor = tensor.detach()
    storage = tensor.untyped_storage()
    assert storage.resizable()  # Where it is not, a failed `resize_` leaves a tensor that crashes.
    before = torch.empty(0, dtype=torch.uint8).set_(storage).clone()
    tensor.resize_(2 * len(before) + 1).share_memory_()
    assert torch.equal(tensor.view(torch.uint8)[: len(before)], before)


def results_and_gradient(function, x, arguments):
    x = x.detach().requires_grad_(x.is_floating_point())
    results = tree_leaves(function(x, **arguments))
    if x.requires_grad:
        results += torch.autograd.grad(results[0], x, torch.ones_like(results[0]))
    return results


def test_a_large_median_grows_in_place(any_backend):
    y = pf.median_pool2d(torch.ones(1, 1, 1024, 1024), 5, 1, 2).resize_(2, 1, 1024, 1024)
    y[1] = 2
    assert y.mean((1, 2, 3)).tolist() == [1, 2]


@pytest.mark.parametrize("family", FAMILIES)
def test_values_indices_and_gradients_are_ordinary(family, backend, monkeypatch):
    monkeypatch.setattr(scratch, "LEAST_BYTES", 1)  # All workspace now lies in numpy's memory.
    knobs = Knobs(families=(family,), dtypes=("float32", "bfloat16"))
    rng = random.Random(family)
    for seed in range(200 if FULL else 4):
        call = random_call(rng, knobs)
        with watching(dry=True):
            for tensor in results_and_gradient(call.target(), *operands(call, seed)):
                assert_ordinary(tensor)


LARGE = {
    "max": lambda x: pf.max_pool2d(x, 3, 1, 1, return_indices=True),
    "rows with gaps": lambda x: pf.avg_pool2d(x, (1, 2), 1),
    "median": lambda x: pf.median_pool2d(x, 3, 1, 1),
    "along a dim": lambda x: pf.var_pool(x, 2, 1, dim=1),
    "boxes": lambda x: pf.roi_align(x, torch.tensor([[0.0, 0, 0, 99, 99]]), 80),
    "segments": lambda x: pf.segment_pool(x, "max", lengths=torch.tensor([1, 1])),
}


@pytest.mark.parametrize("way", ["whole", "pieces", "parts"])
@pytest.mark.parametrize("name", LARGE)
def test_large_ones_are_ordinary_however_they_are_put_together(name, way, monkeypatch):
    if way == "parts":
        monkeypatch.setattr(get_device(), "shares_memory", False)
        monkeypatch.setattr(transfer, "PART_BYTES", 1 << 18)
    limits = {"binding_bytes": 1 << 18} if way == "pieces" else {}
    with poolgpu.backend("webgpu"), limited(**limits), watching(dry=True):
        for tensor in results_and_gradient(LARGE[name], image(), {}):
            assert_ordinary(tensor)


@pytest.mark.parametrize("side", [8, 128])
def test_to_torch_gives_an_ordinary_copy(side):
    x = image(side=side)
    sent = poolgpu.to_device(x)
    for resident, wanted in (sent, x), (pool(sent), expected(x)):
        assert_ordinary(resident.to_torch().zero_())
        assert torch.equal(resident.to_torch(), wanted)


def test_a_result_holds_nothing_of_the_adapters_and_no_later_call_changes_it():
    before = get_device().pool.in_use_bytes
    results = [pool(image(seed, side=130)) for seed in range(3)]
    assert get_device().pool.in_use_bytes <= before
    for seed, y in enumerate(results):
        assert torch.equal(y.relu_(), expected(image(seed, side=130)).relu())
        assert y.untyped_storage().nbytes() == y.nbytes
