"""On a CPU, the tensor-op engine needs little memory beside what it is given and gives."""

import itertools
import math

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.tensor import scratch, tensors
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.strategy import CPU
from tests.engines.tensor.support import changed
from tests.watch import FULL

pytestmark = pytest.mark.usefixtures("on_tensor_ops")

# By default the inputs, the chunks and the bound are all 16 times smaller.
ROOT = 1 if FULL else 4
SCALE = ROOT**2
SIDE, WIDE = 6000 // ROOT, 256 // ROOT - 1
BATCH, PLANE, ROW = (32, 64, 128 // ROOT, 128 // ROOT), (1, 1, SIDE, SIDE), (1, 1, SIDE**2)
LONG = SIDE**2 // (20 if FULL else 40)
IMAGE = (1, 32, SIDE // 6, SIDE // 6)


def same(pool, kernel, *args, **options):
    return lambda x: pool(x, *args, kernel, 1, padding="same", **options)


CALLS = {
    "max, a batch": (lambda x: P.max_pool2d(x, 3, 2, 1), BATCH),
    "max, a plane": (same(P.max_pool2d, 3), PLANE),
    "wide max, a plane": (same(P.max_pool2d, WIDE), PLANE),
    "wide circular min": (same(P.min_pool2d, WIDE, padding_mode="circular"), PLANE),
    "long max, a row": (same(P.max_pool1d, LONG), ROW),
    "max, channels_last": (lambda x: P.max_pool2d(x, 3, 2, 1), IMAGE),
    "global max": (P.global_max_pool, PLANE),
    "avg, a batch": (lambda x: P.avg_pool2d(x, 3, 1, 1), BATCH),
    "wide reflected avg": (same(P.avg_pool2d, WIDE, padding_mode="reflect"), PLANE),
    "masked avg": (same(P.avg_pool2d, 9, mask=torch.arange(SIDE) % 3 > 0), PLANE),
    "avg, channels_last": (lambda x: P.avg_pool2d(x, 3, 1, 1), IMAGE),
    "long avg, a row": (same(P.avg_pool1d, LONG, count_include_pad=False), ROW),
    "adaptive avg": (lambda x: P.adaptive_avg_pool2d(x, (7, SIDE // 3 + 1)), PLANE),
    "L2": (lambda x: P.lp_pool2d(x, 2, 3, 2), BATCH),
    "wide Lp": (same(P.lp_pool2d, WIDE, 3.5, absolute=True), PLANE),
    "GeM": (P.gem_pool, PLANE),
}


def peak_bytes(work):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        torch.autograd._enable_record_function(False)  # An event for each op would take far longer.
        try:
            work()
        finally:
            torch.autograd._enable_record_function(True)
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(itertools.accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def shrunken():
    names = ("thread_bytes", "tile_bytes", "chunk_bytes", "table_bytes")
    limits = [(CPU, name, getattr(CPU, name) // SCALE) for name in names]
    limits.append((tensors, "_TABLE_BYTES", tensors._TABLE_BYTES // SCALE))
    limits.append((scratch, "LEAST_BYTES", math.inf))  # The profiler sees only torch's blocks.
    many_threads = (torch, "get_num_threads", lambda: 64)
    return changed(*limits, (base, "MOST_BYTES", base.MOST_BYTES // SCALE), many_threads)


DTYPES = torch.float32, torch.bfloat16
STEPS = itertools.product(CALLS, DTYPES) if FULL else zip(CALLS, itertools.cycle(DTYPES))


ON_AUTO = "max, a batch", "max, channels_last", "avg, a batch", "avg, channels_last", "L2"
STEPS = [(*step, "torch") for step in STEPS] + [*itertools.product(ON_AUTO, DTYPES, ["auto"])]


@pytest.mark.parametrize(("name", "dtype", "engine"), STEPS, ids=str)
def test_a_step_takes_64_mib_beside_its_tensors(name, dtype, engine):
    pool, shape = CALLS[name]
    layout = torch.channels_last if shape is IMAGE else torch.contiguous_format
    x = torch.randn(shape).to(dtype, memory_format=layout).requires_grad_()
    saved, results = [], []
    with shrunken(), poolgpu.backend(engine):
        with torch.no_grad():
            alone = peak_bytes(lambda: results.append(pool(x)))
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            forward = peak_bytes(lambda: results.append(pool(x)))
        gradient, y = results
        backward = peak_bytes(lambda: torch.autograd.grad(y, x, gradient))
    kept = sum(t.nbytes for t in saved if t.data_ptr() != x.data_ptr())
    # A half-precision norm keeps its result in float32, and that has a gradient too.
    gradients = x.nbytes + sum(
        t.nbytes for t in saved if t.is_floating_point() and t.dtype != dtype
    )
    spare = max(alone - y.nbytes, forward - y.nbytes - kept, backward - gradients)
    assert spare <= (64 << 20) / SCALE


RING = (torch.arange(-7, 8)[:, None] ** 2 + torch.arange(-7, 8) ** 2 - 30).abs() < 20
STATISTICS = {
    "small median": same(P.median_pool2d, 5),
    "median": same(P.median_pool2d, 15),
    "wide quantile": same(P.quantile_pool, WIDE // 2, 0.3),
    "rolling quantile": lambda x: P.quantile_pool(x.flatten(), 0.9, 1001, 1, "same").view(x.shape),
    "mode": lambda x: P.mode_pool(x.round(), 15, 1, "same"),
    "max over a ring": same(P.max_pool, 15, footprint=RING),
    "std": same(P.std_pool, WIDE // 2),
    "logsumexp": same(P.logsumexp_pool, WIDE // 2),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_a_statistic_holds_no_copy_of_every_window(name):
    x = torch.randn(1, 1, 1024 // ROOT, 1024 // ROOT, requires_grad=True)
    with shrunken():
        peak = peak_bytes(lambda: STATISTICS[name](x).backward(x))
    assert peak <= 8 * x.nbytes + (64 << 20) / SCALE


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(("kernel", "width"), [(2, 1), (15, 1), (16, 2)])
def test_max_keeps_only_compact_winners(kernel, width, layout):
    x, saved = torch.randn(2, 16, 40, 40).to(memory_format=layout).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = P.max_pool2d(x, kernel, 2)
    assert [t.nbytes for t in saved] == [y.numel() * width]
