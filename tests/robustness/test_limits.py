"""Under `ulimit`, and when the device fails later, `auto` gives the result and one true warning."""

import contextlib
import re
import resource
import warnings
from unittest import mock

import psutil
import pytest
import torch

import poolgpu
import poolgpu.functional as pf
from poolgpu._engines.webgpu.device import get_device, room, software
from poolgpu._engines.webgpu.device.faults import DeviceLostError
from poolgpu._engines.webgpu.device.gpu import Gpu
from poolgpu._engines.webgpu.device.programs import Programs
from tests.engines.webgpu.device.support import linux_only, memory_left
from tests.processes import WITH_WGPU, python, with_new_device
from tests.robustness.support import assert_works, expected, image, pool
from tests.watch import FULL, shaders_winning, watching

pytestmark = linux_only


@contextlib.contextmanager
def under_auto():
    """Gives a list that ends up with the text of each warning."""
    messages = []
    with poolgpu.backend("auto"), shaders_winning(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(warning.message) for warning in caught]


def train(side=128):
    x = image(side=side).requires_grad_()
    y, wanted = pool(x), expected(x)
    assert torch.equal(y, wanted)
    assert torch.equal(*(torch.autograd.grad(out, x, out)[0] for out in (y, wanted)))


def train_under(name, flag, nbytes):
    """Prints whether the shaders ran. If not, the warning and the error must name the limit."""
    kind, memory = getattr(resource, f"RLIMIT_{name}"), psutil.Process().memory_info()
    before = resource.getrlimit(kind)
    resource.setrlimit(
        kind, (nbytes + {"AS": memory.vms, "DATA": memory.data}.get(name, 0), before[1])
    )
    with under_auto() as messages:
        train()
        train(side=150)
    print("torch" if messages else "shaders")
    if messages:
        assert len(messages) == 1 and f"ulimit {flag}" in messages[0]
        with pytest.raises(poolgpu.DeviceError, match=f"ulimit {flag}"):
            train(side=200)
    resource.setrlimit(kind, before)
    train()


def engine_under(name, flag, megabytes):
    code = f"import {__name__} as m; m.train_under({name!r}, {flag!r}, {megabytes << 20})"
    return python(code, imports=WITH_WGPU, OMP_NUM_THREADS="1", LP_NUM_THREADS="2").stdout.strip()


@pytest.mark.parametrize("megabytes", [50, 300, 700, 1500] if FULL else [1500])
def test_too_few_addresses_for_the_drivers(megabytes):
    assert engine_under("AS", "-v", megabytes) == "torch"


def test_too_little_data_for_the_drivers():
    assert engine_under("DATA", "-d", 100) == "torch"


def test_a_generous_limit_leaves_the_shaders_running():
    assert engine_under("AS", "-v", 64_000) == "shaders"


@pytest.mark.parametrize("megabytes", [1, 100])
def test_a_limit_on_file_sizes(megabytes):
    keeps_a_file = get_device().limits.software and software.FILES
    assert engine_under("FSIZE", "-f", megabytes) == ("torch" if keeps_a_file else "shaders")


def test_the_room_asked_for_grows_with_the_drivers_threads(monkeypatch):
    with memory_left(4 << 30):
        monkeypatch.setenv("LP_NUM_THREADS", "2")
        room.require_for_drivers()
        monkeypatch.setenv("LP_NUM_THREADS", "32")
        with pytest.raises(poolgpu.DeviceError, match="loading the drivers"):
            room.require_for_drivers()


@with_new_device(OMP_NUM_THREADS="1")
def test_a_limit_that_leaves_no_room_to_compile():
    assert_works()
    x = image()
    with memory_left(300 << 20), under_auto() as messages:
        assert torch.equal(pf.max_pool2d(x, 3), torch.max_pool2d(x, 3))
    assert ["compiling a shader" in message for message in messages] == [True]


@with_new_device()
def test_backward_in_torch_ops_after_a_forward_in_shaders():
    x = image().requires_grad_()
    with under_auto() as messages:
        y, wanted = pool(x), expected(x)
        with mock.patch.object(Gpu, "submit", side_effect=DeviceLostError("it was reset")):
            assert torch.equal(*(torch.autograd.grad(out, x, out)[0] for out in (y, wanted)))
            train()
        with watching() as runs:
            train()
    assert ["it was reset" in message for message in messages] == [True]
    assert len(runs) == 2


def refusing(*headings):
    """A context in which the driver finds an error in each shader that has one of the headings."""
    compile_it = Programs._compile

    def spoil(programs, source, bindings):
        is_refused = any(re.search(f"// {heading}[:,]", source) for heading in headings)
        return compile_it(programs, source + "nonsense" * is_refused, bindings)

    return mock.patch.object(Programs, "_compile", spoil)


@with_new_device()
def test_a_shader_that_does_not_compile_gives_way():
    x = image()
    with poolgpu.backend("torch"):
        median = pf.median_pool2d(x, 3)
    with refusing("median-tile", "k2s2-vec4", "scan"):
        assert torch.equal(pf.median_pool2d(x, 3), median)
        assert torch.equal(pool(poolgpu.to_device(x)).to_torch(), expected(x))
        # Here it is a stage that fails, and not the variant that was chosen first.
        assert torch.equal(pf.max_pool2d(x, 31, 1), torch.max_pool2d(x, 31, 1))
    plan = poolgpu.explain(pf.median_pool2d, x, 3)
    assert set(plan.shaders) == {"sorted-tiles"}
    assert "refused median-tile: the driver does not compile it" in str(plan)

    # The only variant that is left would lose on speed, but it is right.
    with refusing("reduction", "window-nd"):
        assert torch.equal(pf.max_pool1d(x[0, :, :1, :8], 8), x[0, :, :1, :8].amax(2, True))

    with refusing("median-tile", "median-radix", "sorted-tiles"):
        with pytest.raises(poolgpu.DeviceError, match=r"(?s)compiles no variant.*nonsense"):
            pf.median_pool2d(x.half(), 3)
        with under_auto() as messages:
            assert torch.equal(pf.median_pool2d(x.half(), 3), median.half())
    assert ["compiles no variant" in message for message in messages] == [True]
    assert_works()
