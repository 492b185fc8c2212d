"""Compiles recorded launches for a named chip, with no GPU. `TRITON_INTERPRET` must be unset."""

import os
import re
import subprocess
import tempfile
import time
from typing import NamedTuple
from unittest import mock

from poolgpu._engines.triton import driver


class Compiled(NamedTuple):
    seconds: float
    """Of the processor, so that other work does not count."""
    registers: int
    spilled_bytes: int
    kernel: object
    """Triton's own, whose `asm` has each stage of the code."""


def _processor_time():
    return time.process_time() + sum(os.times()[2:4])


def play(chip):
    """Gives Triton a mock driver, whose device is that chip."""
    import triton
    from triton.backends.compiler import GPUTarget

    target = ("cuda", int(chip[3:]), 32) if chip.startswith("sm_") else ("hip", chip, 64)
    active = mock.Mock(get_current_device=lambda: chip, get_current_stream=lambda device: 0)
    active.get_current_target = lambda: GPUTarget(*target)
    triton.runtime.driver.set_active(active)
    return active


def compiled(launch, chip):
    options = driver.options_for(play(chip).get_current_target().backend, launch.warps)
    function, start = driver.kernel_of(launch.source).function, _processor_time()
    kernel = function.run(*launch.arguments, grid=(1,), warmup=True, **options)
    seconds = _processor_time() - start
    if "amdgcn" in kernel.asm:
        text, patterns = kernel.asm["amdgcn"], (r"; NumVgprs: (\d+)", r"; ScratchSize: (\d+)")
    else:
        text, patterns = cuobjdump(kernel, "--dump-resource-usage"), (r"REG:(\d+)", r"STACK:(\d+)")
    registers, stack = (int(re.search(each, text)[1]) for each in patterns)
    # LLVM may leave a few bytes of stack to which nothing is ever stored.
    is_unused = stack and "cubin" in kernel.asm and " STL" not in cuobjdump(kernel, "-sass")
    return Compiled(seconds, registers, 0 if is_unused else stack, kernel)


def cuobjdump(kernel, option):
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        return subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, option, file.name],
            text=True,
            stderr=subprocess.DEVNULL,
        )
