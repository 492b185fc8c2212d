import pytest

import poolgpu
from poolgpu._engines.webgpu.device import get_device, install_command, list_adapters
from poolgpu._engines.webgpu.device.adapters import choose, rank
from tests.processes import python

FOUND = [
    ("llvmpipe (LLVM 15)", "OpenGL", "software"),
    ("llvmpipe (LLVM 15)", "Vulkan", "software"),
    ("RTX 4090/PCIe", "OpenGL", "unknown"),
    ("Intel Iris", "Vulkan", "integrated"),
    ("RTX 4090", "D3D12", "discrete"),
    ("RTX 4090", "Vulkan", "discrete"),
    ("RTX 3060", "Vulkan", "discrete"),
]
ADAPTERS = list(rank(((*found, ""), None) for found in FOUND))


def test_hardware_comes_before_software_and_vulkan_before_opengl():
    assert [FOUND.index(info[1:4]) for info in ADAPTERS] == [5, 6, 4, 3, 2, 1, 0]
    assert [info.number for info in ADAPTERS] == list(range(7))


@pytest.mark.parametrize(
    ("wanted", "local_rank", "number"),
    [
        ("", "", 0),
        ("5", "", 5),
        ("iris", "", 3),
        ("3060", "", 1),
        ("LLVMpipe", "", 5),
        ("opengl", "", 4),
        ("", "0", 0),
        ("", "1", 1),
        ("", "2", 0),
        ("", "-1", 0),
        ("rtx", "1", 1),
        ("4090", "1", 0),
        ("0", "1", 0),
        ("llvmpipe", "1", 5),
    ],
)
def test_the_environment_picks_an_adapter(wanted, local_rank, number):
    assert choose(ADAPTERS, {"POOLGPU_ADAPTER": wanted, "LOCAL_RANK": local_rank}).number == number


@pytest.mark.parametrize("wanted", ["nvidea", "15", "-1"])
def test_a_mistyped_adapter_lists_the_choices(wanted):
    with pytest.raises(poolgpu.ArgumentError, match=f"POOLGPU_ADAPTER='{wanted}'") as caught:
        choose(ADAPTERS, {"POOLGPU_ADAPTER": wanted})
    assert all(f"{info.number}: {info.name}" in str(caught.value) for info in ADAPTERS)


@pytest.mark.parametrize("manager", ["apt-get", "dnf", "pacman"])
def test_the_install_command_uses_the_systems_package_manager(manager, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("shutil.which", lambda name: name == manager)
    assert install_command().startswith(f"sudo {manager} ")


def test_the_adapter_in_use_is_listed_and_its_bindings_are_capped():
    limits = get_device().limits
    assert poolgpu.adapter_info() in list_adapters()
    assert limits.software == (poolgpu.adapter_info().kind == "software")
    assert limits.binding_bytes <= (128 if limits.software else 256) << 20


@pytest.mark.parametrize(("number", "folder"), [(0, None), (-1, "/no/such/folder")])
def test_import_loads_no_driver_and_first_use_prints_nothing(number, folder):
    """On the best adapter and on the worst, with `XDG_RUNTIME_DIR` unset or stale."""
    info = list_adapters()[number]
    code = f"""
import os, sys, poolgpu
from tests.engines.webgpu.device.support import LARGE, add, words
assert "wgpu" not in sys.modules
before = dict(os.environ)
assert add(words(LARGE), 1).equal(words(LARGE) + 1)
assert poolgpu.adapter_info().number == {info.number}
assert dict(os.environ) == before
"""
    done = python(code, XDG_RUNTIME_DIR=folder, POOLGPU_ADAPTER=str(info.number))
    assert done.stdout + done.stderr == ""
