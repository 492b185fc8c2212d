"""`python -m poolgpu info`."""

import textwrap

from poolgpu._cli import devices, machine
from poolgpu._cli.markdown import table
from poolgpu._engines.cpp import library
from poolgpu._engines.triton import driver
from poolgpu._engines.webgpu import profile_store
from poolgpu._engines.webgpu.device import AdapterInfo, get_device, install_command, list_adapters
from poolgpu._engines.webgpu.profile import Identity
from poolgpu._platform import torch_private
from poolgpu.shaders._tuning import CHOICES


def run() -> None:
    """Prints as much as it can before the device is opened, since that may be what fails."""
    print(machine.versions_line(machine.versions()), end="\n\n", flush=True)
    for name in torch_private.MISSING:
        print(f"This torch lacks {name}, so: {torch_private.COSTS[name]}.", end="\n\n")
    missing = library.unavailable()
    built = f"C++ kernels, built by {library.compiler()[0]} at first use"
    print(f"CPU tensors take {f'tensor ops, since {missing}' if missing else built}.", end="\n\n")
    found = [f"{each} ({devices.model(each)})" for each in devices.accelerators()]
    print(f"torch's accelerators: {', '.join(found) or 'none'}", flush=True)
    for each in devices.accelerators():
        reason = driver.obstacle(each)
        print(f"- {each} takes tensor ops. {reason}." if reason else f"- Triton can serve {each}.")
    print(flush=True)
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
    knobs = dict(found.table)
    rates = ["the rates for routing"]
    facts = {
        "In force": [f"{k}={value}" for k, value in knobs.items()] + (rates if found.speed else []),
        "At their defaults": [k for k in CHOICES if k not in knobs]
        + ([] if found.speed else rates),
        "Dropped, as this release has no such knob": [ascii(knob) for knob in found.unknown],
    }
    lines = [f"{title}: {', '.join(items)}" for title, items in facts.items() if items]
    lines += [f"Dropped: {fault}" for fault in found.faults]
    if found.adapter != Identity.of(adapter):
        lines.append(f"Measured with another driver, so tuning again may gain: {found.adapter}")
    bullets = [textwrap.fill(f"- {line}", 100, subsequent_indent="  ") for line in lines]
    return "\n".join([str(profile_store.source_for(adapter)), *bullets])


def _yes(value: bool) -> str:
    return "yes" if value else "no"
