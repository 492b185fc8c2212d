"""Where Triton cannot work, `auto` takes tensor ops. Here the CPU has a GPU's list of engines."""

import sys
import warnings
from unittest import mock

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._engines import registry
from poolgpu._engines.triton import driver
from tests.engines.triton.chips import play
from tests.processes import in_new_process

compiling = in_new_process(imports=("poolgpu",), TRITON_INTERPRET=None)


def assert_falls_back(cause, warns=True):
    registry.ENGINES["cpu"] = registry.ENGINES["cuda"]
    driver.DEVICE_TYPES += ("cpu",)
    x = torch.randn(2, 4, 32, 32, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught, poolgpu.backend("auto"):
        warnings.simplefilter("always")
        for kernel in 2, 2, 4:
            results = P.avg_pool2d(x, kernel), torch.nn.functional.avg_pool2d(x, kernel)
            torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), x)) for y in results])
    assert [cause in str(each.message) for each in caught] == [True] * warns
    with poolgpu.backend("triton"), pytest.raises(poolgpu.DeviceError, match=cause):
        P.avg_pool2d(x, 2)


@compiling
def test_a_missing_triton_is_no_cause_for_a_warning():
    with mock.patch("importlib.util.find_spec", return_value=None):
        assert not driver.is_installed()
    assert_falls_back("Triton is not installed", warns=False)


@compiling
def test_a_triton_that_cannot_be_imported():
    assert driver.is_installed()
    sys.modules["triton"] = None
    assert_falls_back("import of triton halted")


@compiling
def test_a_driver_that_cannot_start():
    play("sm_90").get_current_target = mock.Mock(side_effect=RuntimeError("no C compiler here"))
    assert_falls_back("no C compiler here")


@compiling
def test_a_gpu_that_is_too_old():
    play("sm_75")
    assert_falls_back("needs compute capability 8.0, and cpu has 7.5")


@compiling
def test_a_launcher_that_cannot_be_built_is_tried_once_for_each_kernel():
    launcher = play("sm_90").launcher_cls
    launcher.side_effect = RuntimeError("Python.h: No such file")
    assert_falls_back("Python.h: No such file")
    assert launcher.call_count == 4


@compiling
def test_a_cache_that_cannot_be_written():
    import triton

    play("sm_90")
    triton.knobs.cache.dir = f"{__file__}/cache"
    assert_falls_back("Not a directory")


@compiling
def test_a_cpu_tensor_needs_the_interpreter():
    with poolgpu.backend("triton"), pytest.raises(poolgpu.DeviceError, match="TRITON_INTERPRET=1"):
        P.avg_pool1d(torch.ones(1, 4), 2)


@compiling
def test_a_launch_is_on_the_tensors_device_and_its_current_stream():
    from poolgpu._engines.triton.launch import recording

    active, current = play("sm_90"), [0]
    active.get_current_device = lambda: current[-1]
    active.get_current_stream = lambda device: f"stream of {device}"
    active.utils.get_device_properties.return_value = {"max_shared_mem": 1 << 16}
    active.utils.load_binary.return_value = 1, 2, 32, 0, 1024
    with poolgpu.backend("triton"), recording() as launches:
        P.avg_pool1d(torch.ones(1, 4), 2)
    guard = mock.MagicMock()
    guard.return_value.__enter__ = lambda _: current.append(guard.call_args.args[0])
    guard.return_value.__exit__ = lambda *_: current.pop() and None
    with mock.patch.object(torch.accelerator, "device_index", guard):
        driver.run(*launches[0], torch.device("cuda", 3))
    assert active.launcher_cls.return_value.call_args.args[3] == "stream of 3" and current == [0]
