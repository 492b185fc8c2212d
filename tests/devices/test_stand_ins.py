"""The tests of `--device`, on each stand-in. A stand-in needs a process of its own."""

import re
from types import SimpleNamespace

import pytest
import torch

from poolgpu._platform import devices
from tests.devices.plugin import ONLY_THERE, STAND_INS
from tests.engines.tensor.support import changed
from tests.processes import python
from tests.watch import FULL

_PYTEST = "import pytest; raise SystemExit(pytest.main({!r}))"
# By default, a slow test whose path is the same on both stand-ins runs on only one of them.
_LEFT_TO_THE_OTHER = {
    "cuda-stand-in": "(whatever_torch_is_told and not (max or avg or bags)) or (huge and wide)",
    "mps-stand-in": "half_type or (huge and (median or std)) or compiled or symbolic or webgpu",
}


@pytest.mark.parametrize("name", STAND_INS)
def test_the_rules_hold_on(name):
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--device", name]
    if not FULL:  # The tests that are written for devices, and the worked cases.
        cases = [
            ONLY_THERE.parents[1] / "functional" / f"test_{n}.py" for n in ("cases", "overflow")
        ]
        options += ["--hypothesis-profile", "short", "-k", f"not ({_LEFT_TO_THE_OTHER[name]})"]
        options += map(str, [ONLY_THERE, *cases])
    printed = python(_PYTEST.format(options), timeout=1800, OMP_NUM_THREADS="1").stdout
    moved = re.search(rf"([\d,]+) calls were moved to {name}", printed)[1]
    assert int(moved.replace(",", "")) > 300


def test_a_missing_device_is_named():
    with pytest.raises(AssertionError, match="--device cuda:99: "):
        python(_PYTEST.format(["--device", "cuda:99"]))


@pytest.mark.parametrize("device", ["xpu", "hpu", "meta", "privateuseone", "mps"])
def test_no_kernel_is_trusted_on_a_device_that_the_table_does_not_name(device):
    assert not any(devices.trusts(kernel, torch.device(device)) for kernel in devices.TRUSTED)


@pytest.mark.parametrize(("release", "is_trusted"), [("2.13.0+cu130", False), ("2.100.0", True)])
def test_trust_follows_the_release_of_torch(release, is_trusted):
    with changed((torch, "__version__", type(torch.__version__)(release))):
        kernel = "avg_pool2d_backward, padded channels_last"
        assert devices.trusts(kernel, torch.device("cuda")) is is_trusted


@pytest.mark.parametrize("has_fp64", [False, True])
def test_an_xpu_is_asked_whether_it_has_float64(has_fp64):
    with changed(
        (torch.xpu, "get_device_properties", lambda _: SimpleNamespace(has_fp64=has_fp64))
    ):
        assert devices.has_float64(torch.device("xpu")) is has_fp64
