"""Which of a CUDA tensor's calls `auto` gives to Triton."""

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._engines import registry
from poolgpu._engines.tensor.small_calls import SmallCalls
from poolgpu._engines.triton import driver
from poolgpu._engines.triton.launch import recording
from tests.devices import stand_in
from tests.engines.triton.samples import disk


@pytest.fixture(autouse=True)
def _with_triton(device, monkeypatch):
    engines = SmallCalls(device.type), *registry.ENGINES["cuda"][1:]
    monkeypatch.setitem(registry.ENGINES, device.type, engines)
    monkeypatch.setattr(driver, "obstacle", lambda device: None)


def step(pool, device, dtype, shape=(2, 8, 32, 32)):
    """The kernels of Triton and of torch, and the waits, of a call and its backward."""
    x = torch.randn(shape).to(device, dtype).requires_grad_()
    on_this_thread = torch.autograd.set_multithreading_enabled(False)
    with on_this_thread, recording() as launches, stand_in.watching() as log:
        y = pool(x)
        torch.autograd.grad(y, x, y.detach())
    assert poolgpu.explain(pool, x).backend == ("triton" if launches else "torch")
    return len(launches), len(log.kernels), len(log.waits)


@pytest.mark.parametrize(
    ("pool", "dtype"),
    [
        (lambda x: P.max_pool2d(x, 3, 2, 1), torch.float32),
        (lambda x: P.max_pool2d(x, 7, 1, 3), torch.bfloat16),
        (lambda x: P.max_pool2d(x, 16), torch.float32),
        (lambda x: P.avg_pool2d(x, 2), torch.float16),
        (lambda x: P.sum_pool2d(x, 3, 1, 1), torch.float32),
    ],
)
def test_a_small_window_that_is_one_of_torchs_kernels_stays_there(pool, dtype, device):
    assert step(pool, device, dtype) == (0, 2, 0)


@pytest.mark.parametrize(
    ("pool", "launches"),
    [
        (lambda x: P.avg_pool2d(x, 2), 2),
        (lambda x: P.min_pool2d(x, 3), 2),
        (lambda x: P.max_pool2d(x, 3, padding=1, padding_mode="reflect"), 2),
        (lambda x: P.max_pool3d(x, 2), 2),
        (lambda x: P.max_pool2d(x, 9, 1, 4), 5),
        (lambda x: P.lp_pool2d(x, 2, 3, 2), 2),
        (lambda x: P.median_pool2d(x, 3, 1, 1), 2),
        (lambda x: P.std_pool(x, 15, 1, "same"), 6),
        (P.global_max_pool, 2),
        (P.blur_pool, 2),
    ],
)
def test_triton_takes_what_tensor_ops_would_do_in_several_passes(pool, launches, device):
    assert step(pool, device, torch.float32) == (launches, 0, 0)


def test_a_footprint_makes_the_host_wait_for_nothing(device):
    launches, _, waits = step(lambda x: P.max_pool(x, footprint=disk(15)), device, torch.float32)
    assert launches and not waits


@pytest.mark.parametrize("pool", [lambda x: P.std_pool(x, 3), lambda x: P.avg_pool2d(x, 2)])
def test_a_tiny_call_compiles_nothing(pool, device):
    assert step(pool, device, torch.float32, (1, 4, 32, 32))[0] == 0


def test_tensor_ops_take_what_triton_has_no_kernel_for_and_explain_says_why(device):
    x = torch.randn(2, 8, 32, 32).to(device)
    with recording() as launches:
        P.mode_pool(x, 2)
    assert not launches
    assert "Triton has no kernel for the mode" in str(poolgpu.explain(P.mode_pool, x, 2))
