"""Memory stays flat while shapes change. With `POOLGPU_TEST_FULL=1`, over 20,000 calls."""

import gc
import random

import psutil
import torch

import poolgpu.functional as pf
from poolgpu._engines.webgpu.device import get_device, programs
from tests.processes import with_new_device
from tests.watch import FULL

CALLS = 20_000 if FULL else 750


def megabytes_after(calls, rng):
    """Make calls, every other one backward, on shapes that hardly ever repeat."""
    for turn in range(calls // 2):
        shape = [rng.randint(1, most) + 3 for most in (2, 4, 60, 60)]
        x = torch.empty(shape).uniform_().requires_grad_()
        y = (pf.max_pool2d, pf.avg_pool2d)[turn % 2](x, 3, 2, 1)
        y.backward(y.detach())
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20


@with_new_device(timeout=1800, OMP_NUM_THREADS="1")
def test_changing_shapes_leave_memory_flat():
    rng = random.Random(0)
    before = megabytes_after(max(1_200, CALLS // 4), rng)  # fills the caches
    after = megabytes_after(CALLS, rng)
    print(f"resident memory: {before:.1f} MiB before {CALLS:,} calls, {after:.1f} MiB after")
    assert after - before < (16 if FULL else 8)
    assert get_device().pool.in_use_bytes == 0
    assert len(get_device()._programs.bind_groups) == programs.MAX_BIND_GROUPS
