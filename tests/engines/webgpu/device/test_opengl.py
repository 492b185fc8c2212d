"""OpenGL is opened only where it is asked for, or is safe and the only way to a GPU."""

import ctypes
import sys
import types
from pathlib import Path

import pytest

from poolgpu._cli.bench.measuring import floors
from poolgpu._engines.webgpu.device import instance, list_adapters, opengl
from tests.engines.webgpu.device.support import linux_only
from tests.processes import with_new_device
from tests.robustness.support import assert_works

pytestmark = linux_only

LAVAPIPE = (("llvmpipe", "Vulkan", "software", ""), None)
VULKAN_GPU = (("RTX 4090", "Vulkan", "discrete", ""), None)
OPENGL_GPU = (("RTX 4090", "OpenGL", "unknown", ""), None)
OPENGL_CPU = (("llvmpipe", "OpenGL", "software", ""), None)


@with_new_device(POOLGPU_ADAPTER=None)
def test_no_use_loads_opengl_or_makes_llvm_global():
    assert_works()
    floors.empty_round_trip()()
    assert all(adapter.backend != "OpenGL" for adapter in list_adapters()) or opengl.is_safe()
    assert "libEGL_mesa" not in Path("/proc/self/maps").read_text()
    assert not hasattr(ctypes.CDLL(None), "LLVMContextCreate")


@pytest.fixture
def vendors(tmp_path, monkeypatch):
    """Installs the OpenGL drivers of these vendors, as far as libglvnd's files go."""
    monkeypatch.delenv("__EGL_VENDOR_LIBRARY_FILENAMES", raising=False)
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_DIRS", f"{tmp_path}:/no/such/folder")

    def install(names):
        for name in names:
            text = f'{{"ICD": {{"library_path": "libEGL_{name}.so.0"}}}}'
            (tmp_path / f"{name}.json").write_text(text)
        return tmp_path

    return install


@pytest.mark.parametrize(
    ("wanted", "primary", "names", "added"),
    [
        ("", [LAVAPIPE], ["mesa"], None),
        ("", [], ["mesa"], None),
        ("", [], [], None),
        ("", [LAVAPIPE], ["mesa", "nvidia"], None),
        ("llvmpipe", [LAVAPIPE], ["mesa"], None),
        ("", [VULKAN_GPU], ["nvidia"], None),
        ("", [LAVAPIPE], ["nvidia"], [OPENGL_GPU]),
        ("OpenGL", [VULKAN_GPU], ["mesa"], [OPENGL_GPU, OPENGL_CPU]),
    ],
)
def test_when_opengl_is_opened(wanted, primary, names, added, vendors, monkeypatch):
    vendors(names)
    opened = []

    def adapters_of(backends):
        opened.append(backends)
        return [OPENGL_GPU, OPENGL_CPU] if backends == instance._OPENGL else list(primary)

    monkeypatch.setenv("POOLGPU_ADAPTER", wanted)
    monkeypatch.setattr(instance, "_adapters_of", adapters_of)
    monkeypatch.setitem(sys.modules, "triton", types.ModuleType("triton"))
    assert instance.find_adapters() == primary + (added or [])
    assert (instance._OPENGL in opened) == bool(added)


def test_a_list_of_vendors_files_overrides_the_folders(vendors, monkeypatch):
    folder = vendors(["mesa", "nvidia"])
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(folder / "nvidia.json"))
    assert opengl.is_safe()


def test_triton_is_loaded_before_mesas_opengl(vendors, monkeypatch):
    folder, seen = vendors(["mesa"]), []
    (folder / "triton.py").touch()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, "triton", None)  # so that the real one comes back after
    del sys.modules["triton"]
    monkeypatch.setenv("POOLGPU_ADAPTER", "opengl")
    monkeypatch.setattr(
        instance, "_adapters_of", lambda _: seen.append("triton" in sys.modules) or []
    )
    instance.find_adapters()
    assert seen == [False, True]
