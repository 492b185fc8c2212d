import gc
import os
import time

import psutil
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from poolgpu._engines.webgpu.device import allocation_bytes, get_device, software
from poolgpu._engines.webgpu.device import pool as pool_module
from tests.engines.webgpu.device.support import LARGE, add, words


@pytest.fixture
def pool(monkeypatch):
    """An empty one. Filling the large buffers here with junk would take most of the time."""
    gc.collect()
    monkeypatch.setattr(get_device(), "poison", False)
    pool = get_device().pool
    pool.trim()
    return pool


@given(st.integers(0, 1 << 31))
@example(128 << 20)
@example((64 << 20) + 1)
def test_size_classes_are_tight(nbytes):
    taken = allocation_bytes(nbytes)
    assert nbytes <= taken <= (nbytes * 9 / 8 if nbytes > 64 << 10 else max(256, 2 * nbytes))
    assert taken % 256 == 0
    assert allocation_bytes(taken) == taken


def test_a_steady_workload_allocates_nothing(pool):
    def step(job):
        return [job.scratch(megabytes << 20).nbytes for megabytes in (50, 50, 100, 128, 128)]

    for _ in range(3):
        before = set(pool._blocks)
        get_device().run(step)
        add(words(LARGE), 1)
    assert pool._blocks == before
    pool.trim()
    assert pool.idle_bytes == 0


def test_freed_buffers_go_back_to_the_system(pool):
    def taken():
        files = [os.fstat(file).st_blocks * 512 for file in software.FILES]
        return sum(files) or psutil.Process().memory_info().rss

    device = get_device()
    device.run(lambda job: [job.clear(new(32 << 20)) for new in (job.scratch, job.result) * 2])
    before = taken()
    pool.trim()
    assert before - taken() >= 64 << 20 or not (device.limits.software and device.shares_memory)


def test_the_peak_counts_a_jobs_buffers(pool):
    pool.reset_peak()
    before = pool.in_use_bytes
    get_device().run(lambda job: (job.scratch(1000), job.result(70_000)))
    assert pool.peak_bytes - before == allocation_bytes(1000) + allocation_bytes(70_000)
    assert pool.in_use_bytes == before


def test_idle_bytes_are_bounded(pool, monkeypatch):
    monkeypatch.setattr(pool_module, "MAX_IDLE_BYTES", 1 << 20)
    for count in range(20_000, 80_000, 5_000):
        add(words(count), 1)
        assert 0 < pool.idle_bytes <= 1 << 20


def test_idle_blocks_are_bounded(pool, monkeypatch):
    monkeypatch.setattr(pool_module, "MAX_IDLE_BLOCKS", 4)
    get_device().run(lambda job: [job.scratch(256) for _ in range(20)])
    assert pool.idle_bytes == 4 * 256


def test_dead_kept_buffers_are_freed_without_another_job(pool, monkeypatch):
    monkeypatch.setattr(pool_module, "MAX_IDLE_BYTES", 1 << 20)
    monkeypatch.setattr(pool_module, "_REAP_SECONDS", 0.01)
    kept = get_device().run(lambda job: job.keep(job.result(2 << 20)))
    block = kept._block
    del kept
    deadline = time.monotonic() + 60
    while block.handle is not None and time.monotonic() < deadline:
        time.sleep(0.05)
    assert block.handle is None
