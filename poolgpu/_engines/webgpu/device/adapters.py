"""Which adapters there are, and which of them this process takes."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from poolgpu._engines.webgpu.device import process, room
from poolgpu._engines.webgpu.device.block import Handle
from poolgpu._engines.webgpu.device.drivers import install_command
from poolgpu._errors import ArgumentError, DeviceError, UnavailableError

# Best first. Some hardware drivers, OpenGL's above all, do not tell their kind.
_KINDS = ("discrete", "integrated", "unknown", "software")
_BACKENDS = ("Vulkan", "Metal", "D3D12", "OpenGL")


class AdapterInfo(NamedTuple):
    """One adapter: a GPU, or a driver that stands in for one, behind one graphics API."""

    number: int
    """Its index in the list of adapters, as `POOLGPU_ADAPTER` takes it."""
    name: str
    backend: str
    """`"Vulkan"`, `"Metal"`, `"D3D12"` or `"OpenGL"`."""
    kind: str
    """`"discrete"`, `"integrated"`, `"software"` or `"unknown"`."""
    driver: str

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.backend, self.kind, self.driver)))
        return f"{self.name} [{details}]"


# Users pickle it, and a pickle names the module. `_moved.py` keeps this name working for good.
AdapterInfo.__module__ = "poolgpu._webgpu.device.adapters"


def list_adapters() -> list[AdapterInfo]:
    """Every adapter that can run compute shaders, best first. It opens no device."""
    process.claim()
    with process.LOCK:
        return list(_handles())


def planned_adapter() -> AdapterInfo | None:
    """The adapter that a device would be opened on, or None if there is none at all.

    A forked child gets its parent's answer, though it can open no device.
    """
    adapters = list(_handles()) if _handles.cache_info().currsize else list_adapters()
    return choose(adapters, os.environ) if adapters else None


def chosen_adapter() -> tuple[AdapterInfo, Handle]:
    """The adapter that the environment asks for, and its native handle."""
    info = choose(list_adapters(), os.environ)
    return info, _handles()[info]


def rank(found: Iterable[tuple[Sequence[str], Handle]]) -> dict[AdapterInfo, Handle]:
    """Numbers what `instance.find_adapters` found, from best to worst."""
    adapters = [(AdapterInfo(0, *description), handle) for description, handle in found]
    adapters.sort(key=lambda pair: _tier(pair[0]))
    return {info._replace(number=n): handle for n, (info, handle) in enumerate(adapters)}


def choose(adapters: Sequence[AdapterInfo], environ: Mapping[str, str]) -> AdapterInfo:
    """Apply `POOLGPU_ADAPTER`, then `LOCAL_RANK`, to a ranked list."""
    if not adapters:
        raise UnavailableError(f"no WebGPU adapter found; to get a driver: {install_command()}")
    wanted = environ.get("POOLGPU_ADAPTER", "").strip()
    matches = [adapter for adapter in adapters if _matches(adapter, wanted)]
    if not matches:
        choices = "".join(f"\n  {adapter.number}: {adapter}" for adapter in adapters)
        raise ArgumentError(
            f"POOLGPU_ADAPTER={wanted!r} must be an adapter's index, or part of its name or "
            f"backend, or 'opengl' where a driver offers that. The choices are:{choices}"
        )
    # A GPU is listed once per backend, and no rank should get a slower adapter than the others.
    peers = [adapter for adapter in matches if _tier(adapter) == _tier(matches[0])]
    local_rank = environ.get("LOCAL_RANK", "").strip()
    return peers[int(local_rank) % len(peers) if local_rank.isdecimal() else 0]


def _tier(adapter: AdapterInfo) -> tuple[bool, bool, int, int]:
    """Adapters of one tier are equally good, and a lower tier is better."""
    return (
        adapter.kind == "software",
        adapter.backend == "OpenGL",
        _KINDS.index(adapter.kind),
        _BACKENDS.index(adapter.backend),
    )


def _matches(adapter: AdapterInfo, wanted: str) -> bool:
    if wanted.isdecimal() and len(wanted) <= 2:  # A longer number is a model, such as 4090.
        return adapter.number == int(wanted)
    return any(wanted.lower() in text.lower() for text in (adapter.name, adapter.backend))


@functools.cache
def _handles() -> dict[AdapterInfo, Handle]:
    room.require_for_drivers()
    try:
        from poolgpu._engines.webgpu.device import instance

        return rank(instance.find_adapters())
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"wgpu cannot load the drivers: {error}") from error
