"""A result is a tensor like any other, though its memory may be the adapter's."""

import copy
import gc
import io
import pickle

import pytest
import torch

from poolgpu._webgpu.device import get_device
from tests.robustness.support import expected, image, pool


def saved(y):
    file = io.BytesIO()
    torch.save(y, file)
    file.seek(0)
    return torch.load(file)


def shared(y):
    assert y.share_memory_().is_shared()
    return y


USES = {
    "itself": lambda y: y,
    "view": lambda y: y.flatten().view(y.shape),
    "save": saved,
    "pickle": lambda y: pickle.loads(pickle.dumps(y)),
    "deepcopy": copy.deepcopy,
    "share_memory_": shared,
    "numpy": lambda y: y.numpy(),
    "dlpack": torch.from_dlpack,
}


@pytest.mark.parametrize("side", [8, 128])
@pytest.mark.parametrize("use", USES)
def test_no_later_call_changes_a_result(use, side):
    x = image(0, side)
    held = USES[use](pool(x))
    for seed in (1, 2):
        pool(image(seed, side))
    get_device().pool.trim()
    pool(image(3, side))
    assert torch.equal(torch.as_tensor(held), expected(x))


def test_a_result_can_be_written_and_stores_nothing_else():
    x = image(side=130)
    y = pool(x).relu_()
    assert torch.equal(y, expected(x).relu())
    assert y.untyped_storage().nbytes() == y.nbytes


def test_dead_results_return_their_buffers():
    gc.collect()
    before = get_device().pool.in_use_bytes
    results = [pool(image(seed)) for seed in range(4)]
    assert len({y.data_ptr() for y in results}) == 4
    del results
    assert get_device().pool.in_use_bytes == before
