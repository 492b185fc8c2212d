"""A small job for the device's tests, and ways to make the device fail."""

import os
import resource
import struct
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import torch

from poolgpu._engines.webgpu.device import get_device

ADD = Path(__file__).with_name("add.wgsl").read_text()
LARGE = 70_000
"""So many words that torch makes the copies to and from the device."""


def words(count):
    return torch.arange(count, dtype=torch.int32)


def as_words(storage):
    return torch.empty(0, dtype=torch.int32).set_(storage)


def upload(job, x):
    return job.upload(x.nbytes, lambda memory: memory.view(x.dtype).copy_(x))


def dispatch_add(job, buffers, amount, source=ADD):
    count = buffers[0].nbytes // 4
    job.dispatch(source, buffers, struct.pack("Ii", count, amount), (-(-count // 64), 1, 1), count)


def record_add(job, buffer, amount, source=ADD):
    result = job.result(buffer.nbytes)
    dispatch_add(job, [buffer, result], amount, source)
    return result


def add(x, amount, source=ADD):
    """`x + amount`, from the device."""

    def work(job):
        return job.read(record_add(job, upload(job, x), amount, source))[0]

    return as_words(get_device().run(work))


def lose_device():
    """Make wgpu mark the device as lost, as it does after a driver's reset."""
    from wgpu.backends.wgpu_native import lib

    lib.wgpuDeviceDestroy(get_device()._gpu.handle)


@contextmanager
def memory_left(nbytes):
    """Make the system refuse all memory beyond what the process has now and `nbytes` more."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's loaders or /proc")

NO_ADAPTER = {
    "VK_ICD_FILENAMES": os.devnull,
    "VK_DRIVER_FILES": os.devnull,
    "__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull,
}
"""An environment in which the loaders of Vulkan and OpenGL find no driver."""
