"""No memory, a lost device, no adapter and mistyped settings. The next call always works."""

import os
import warnings

import pytest
import torch

import poolgpu
from poolgpu._engines.webgpu.device import get_device, install_command, instance, list_adapters
from tests.engines.webgpu.device.support import NO_ADAPTER, linux_only, lose_device, memory_left
from tests.processes import in_new_process, with_new_device
from tests.robustness.support import assert_works, expected, image, pool
from tests.watch import shaders_winning


@pytest.fixture
def _software_adapter():
    if poolgpu.adapter_info().kind != "software":
        pytest.skip("the test limits the host's memory, which a GPU does not draw on")


@pytest.mark.usefixtures("_software_adapter")
@with_new_device()
def test_out_of_memory_frees_the_pool_then_raises():
    device, x = get_device(), image(side=1024)
    earlier = pool(image())
    wanted = expected(x)
    pool(x)
    device.pool.trim()
    device.run(lambda job: [job.scratch(100 << 20) for _ in range(4)])
    with memory_left(32 << 20):
        assert torch.equal(pool(x), wanted)
    assert device.pool.idle_bytes < 200 << 20
    device.pool.trim()
    with memory_left(16 << 20), pytest.raises(poolgpu.DeviceError, match="memory"):
        pool(x)
    assert torch.equal(pool(x), wanted)
    assert torch.equal(earlier, expected(image()))


@with_new_device()
def test_a_device_lost_between_forward_and_backward_is_opened_anew():
    x = image().requires_grad_()
    y, wanted = pool(x), expected(x)
    lose_device()
    assert torch.equal(*(torch.autograd.grad(out, x, out)[0] for out in (y, wanted)))
    lose_device()
    assert_works()
    assert torch.equal(y, wanted)


@linux_only
@with_new_device(**NO_ADAPTER)
def test_with_no_adapter_webgpu_raises_and_auto_is_silent():
    assert list_adapters() == []
    with poolgpu.backend("webgpu"), pytest.raises(poolgpu.DeviceError) as raised:
        pool(image())
    assert install_command() in str(raised.value)
    with pytest.raises(poolgpu.DeviceError):
        poolgpu.explain(pool, image())
    with poolgpu.backend("auto"), shaders_winning(), warnings.catch_warnings(action="error"):
        assert_works()
        plan = poolgpu.explain(pool, image())
    assert (plan.backend, plan.shaders, plan.output_shape) == ("torch", (), (2, 4, 64, 64))
    assert "there is no adapter" in str(plan)


@in_new_process(POOLGPU_BACKEND="wegbpu", POOLGPU_ADAPTER="nvidea")
def test_mistyped_settings_list_the_choices():
    with pytest.raises(poolgpu.ArgumentError, match="POOLGPU_BACKEND") as raised:
        pool(image())
    assert all(name in str(raised.value) for name in ("wegbpu", "auto", "webgpu", "torch"))
    poolgpu.set_backend("auto")
    with (
        shaders_winning(),
        pytest.raises(poolgpu.ArgumentError, match="POOLGPU_ADAPTER='nvidea'") as raised,
    ):
        pool(image())
    assert f"0: {list_adapters()[0]}" in str(raised.value)
    del os.environ["POOLGPU_ADAPTER"]
    poolgpu.set_backend("webgpu")
    assert_works()


@with_new_device(LOCAL_RANK="1", POOLGPU_ADAPTER=None)
def test_a_rank_takes_its_adapter_from_local_rank():
    found = instance.find_adapters()
    instance.find_adapters = lambda: found * 2  # a machine with two of each
    assert_works()
    assert poolgpu.adapter_info().number == 1
