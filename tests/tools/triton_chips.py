"""Compiles the kernels of `tests/engines/triton/samples.py` for GPUs, with none present.

    python -m tests.tools.triton_chips [--share N] [CHIP...]

Each sample runs in each layout and float type. It fails on a kernel that does not compile, spills
registers, holds an atomic instruction, or takes over 5 s. A share that 3 and 7 do not divide
meets every chip and every form.
"""

import argparse
import functools
import itertools
import os
import re
import sys
import tempfile

import torch

from poolgpu import functional as P
from tests.engines.triton.chips import compiled
from tests.engines.triton.samples import SAMPLES, launches_of

CHIPS = "sm_80", "sm_90", "gfx942"
_FORMS = [
    (torch.float32, "contiguous"),
    (torch.bfloat16, "channels_last"),
    (torch.float64, "contiguous"),
    (torch.float32, "channels_last"),
    (torch.float16, "contiguous"),
    (torch.float64, "channels_last"),
    (torch.float16, "unaligned"),
]


def faults(chips, share, offset, seconds):
    seen, cases = {}, list(itertools.product(SAMPLES, chips, _FORMS))
    for name, chip, (dtype, layout) in cases[offset::share]:
        shape, pool = SAMPLES[name]
        for launch in launches_of(pool, shape, dtype, layout):
            if (key := (launch.source, launch.warps, chip, layout == "unaligned")) in seen:
                continue
            seen[key] = own = compiled(launch, chip)
            text = f"{name}, {dtype}, {layout}, {chip}: {launch.name} took {own.seconds:.1f} s"
            if own.seconds > seconds or own.spilled_bytes or "atomic" in own.kernel.asm["ttir"]:
                yield f"{text}, with {own.registers} registers and {own.spilled_bytes} bytes spilt"
    slowest = max(each.seconds for each in seen.values())
    print(f"{len(seen)} kernels, the slowest in {slowest:.1f} s")


def lies_along_memory():
    """Whether a scan down the columns has neighbouring threads in neighbouring columns."""
    pool = functools.partial(P.avg_pool2d, kernel_size=(63, 1), stride=1)
    launch = launches_of(pool, (1, 1, 99, 99), torch.float32, "contiguous")[0]
    code = compiled(launch, CHIPS[0]).kernel.asm["ttgir"]
    across = int(re.search(r"axis = (\d) : i32, reverse", code)[1])
    return re.search(r"threadsPerWarp = \[(\d+), (\d+)\]", code)[1 + across] == "1"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("chips", nargs="*", default=CHIPS)
    parser.add_argument("--share", type=int, default=1, help="compile one case in so many")
    parser.add_argument("--offset", type=int, default=0, help="which of those")
    parser.add_argument("--seconds", type=float, default=5, help="the most that a kernel may take")
    options = parser.parse_args(argv)
    os.environ.pop("TRITON_INTERPRET", None)
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        import triton

        print(f"Triton {triton.__version__}")
        assert lies_along_memory(), "this Triton orders the sides of a tile in another way"
        status = 0
        for fault in faults(**vars(options)):
            print(fault, flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
