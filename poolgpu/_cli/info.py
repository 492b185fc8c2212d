"""`python -m poolgpu info`."""

from poolgpu import _torch_private
from poolgpu._cli import machine
from poolgpu._cli.markdown import table
from poolgpu._webgpu import profile_store
from poolgpu._webgpu.device import AdapterInfo, get_device, install_command, list_adapters


def run() -> None:
    """Prints as much as it can before the device is opened, since that may be what fails."""
    print(machine.versions_line(machine.versions()), end="\n\n", flush=True)
    for name in _torch_private.MISSING:
        print(f"This torch lacks {name}, so: {_torch_private.COSTS[name]}.", end="\n\n")
    if adapters := list_adapters():
        rows = [[str(a.number), a.name, a.backend, a.kind, a.driver] for a in adapters]
        print(table(["index", "adapter", "backend", "kind", "driver"], rows, text_columns=5))
        print(
            "\nPOOLGPU_ADAPTER picks one, by index or by part of its name or backend.\n", flush=True
        )

    device = get_device()
    limits = device.limits
    print(f"In use: {device.info.number}, {device.info}")
    print(f"Profile: {_profile(device.info)}\n")
    rows = [
        ["largest binding (larger tensors are split)", f"{limits.binding_bytes >> 20} MiB"],
        ["workgroups along one dimension", f"{limits.workgroups:,}"],
        ["float64 in shaders", _yes(limits.f64)],
        ["64-bit integers in shaders", _yes(limits.int64)],
        ["shaders share the host's memory", _yes(device.shares_memory)],
    ]
    print(table(["limit", "value"], rows))
    if limits.software:
        print("\nThis is a software adapter: the shaders run on the CPU, and not on a GPU.")
        print("If this machine has a GPU, install its maker's Vulkan driver.")
        if device.info.backend != "OpenGL":
            print("If it has only an OpenGL driver, POOLGPU_ADAPTER=opengl asks for that.")
        elif all(a.backend == "OpenGL" for a in adapters):
            print(f"Mesa's Vulkan driver is faster than this one: {install_command()}")


def _profile(adapter: AdapterInfo) -> str:
    found = profile_store.lookup(adapter)
    if isinstance(found, str):
        return f"none, as {found}. `python -m poolgpu tune` makes one."
    return str(profile_store.path_for(adapter))


def _yes(value: bool) -> str:
    return "yes" if value else "no"
