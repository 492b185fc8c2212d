"""The adapter, the host and the versions, without which a time means nothing."""

import contextlib
import json
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch

import poolgpu
from poolgpu._cli import devices
from poolgpu._engines.webgpu import profile, profile_store
from poolgpu._engines.webgpu.device import adapter_info, install_command, list_adapters
from poolgpu._errors import DeviceError

_PACKAGES = (
    *("torch", "wgpu", "numpy", "onnxruntime", "onnxruntime-ep-webgpu"),
    *("opencv-python", "opencv-python-headless", "scipy", "pandas", "torchvision"),
)
_SETTINGS = ("OMP_WAIT_POLICY", "LP_NUM_THREADS")
"""Environment variables that move the times on a software adapter."""


class Adapter(TypedDict):
    name: str
    backend: str
    kind: str
    driver: str


NO_ADAPTER = Adapter(name="none", backend="", kind="none", driver="")


class Host(TypedDict):
    system: str
    cpu: str
    cores: int
    torch_threads: int
    cuda_device: str | None
    environment: dict[str, str]


class Machine(TypedDict):
    adapter: Adapter
    host: Host
    versions: dict[str, str]
    device: NotRequired[str]
    """Where the tensors live, as torch names it. Without it, on the CPU."""
    device_name: NotRequired[str]
    profile: NotRequired[dict[str, Any]]
    """The tuning profile as it is stored, if one is in force."""


def describe(needs_adapter: bool = True, device: torch.device = devices.CPU) -> Machine:
    """Opens the adapter, unless the tensors live on an accelerator, where no shader runs."""
    info, adapter = None, NO_ADAPTER
    try:
        if device == devices.CPU:
            info = adapter_info()
    except DeviceError:
        if needs_adapter or list_adapters():  # One that is there but cannot be had is an error.
            raise
    if info:
        adapter = Adapter(name=info.name, backend=info.backend, kind=info.kind, driver=info.driver)
    affinity = getattr(os, "sched_getaffinity", None)
    machine = Machine(
        adapter=adapter,
        host=Host(
            system=f"{platform.system()} {platform.machine()}",
            cpu=_cpu(),
            cores=len(affinity(0)) if affinity else os.cpu_count() or 1,
            torch_threads=torch.get_num_threads(),
            cuda_device=torch.cuda.get_device_name() if torch.cuda.is_available() else None,
            environment={name: os.environ[name] for name in _SETTINGS if name in os.environ},
        ),
        versions=versions(),
        device=str(device),
        device_name=_cpu() if device == devices.CPU else devices.model(device),
    )
    if info and not isinstance(found := profile_store.lookup(info), str):
        machine["profile"] = json.loads(profile.encode(found))
    return machine


def accelerator(machine: Machine) -> str | None:
    """The tensors' device with its name, unless it is the CPU."""
    device = machine.get("device", "cpu")
    return None if device == "cpu" else f"{device} ({machine['device_name']})"


def versions() -> dict[str, str]:
    """Python's, and those of the packages that matter and are installed."""
    found = {"python": platform.python_version(), "poolgpu": poolgpu.__version__}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def versions_line(versions: dict[str, str]) -> str:
    return "- Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items())


def summary(machine: Machine) -> str:
    """A Markdown list."""
    adapter, host = machine["adapter"], machine["host"]
    details = ", ".join(filter(None, (adapter["backend"], adapter["kind"], adapter["driver"])))
    facts = [host["cpu"], f"{host['cores']} cores", f"{host['torch_threads']} torch threads"]
    facts += [host["system"], *(f"{name}={value}" for name, value in host["environment"].items())]
    lines = [f"- Device: {accelerator(machine) or 'cpu'}"]
    if adapter != NO_ADAPTER:
        lines.append(f"- Adapter: {adapter['name']}; {details}")
    elif not accelerator(machine):
        lines.append(f"- No adapter, so the shaders are not timed. To get one: {install_command()}")
    if adapter["kind"] == "software":
        lines.append("- This is a software adapter: the shaders run on the CPU, and not on a GPU.")
    if "profile" in machine:
        lines.append("- A tuning profile is in force.")
    lines.append(f"- Host: {', '.join(facts)}")
    if host["cuda_device"] and not accelerator(machine):
        lines.append(f"- CUDA: {host['cuda_device']}")
    return "\n".join([*lines, versions_line(machine["versions"])])


def _cpu() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return model[1] if model else platform.processor() or "unknown CPU"
