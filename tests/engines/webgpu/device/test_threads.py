"""What a job does to the other threads of the process."""

import contextlib
import os
import threading
from unittest import mock

import psutil
import pytest
import torch

from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.device.cores import Cores
from tests.engines.webgpu.device.support import linux_only, record_add, upload, words

pytestmark = linux_only


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


def posing_as(kind):
    gpu = get_device()._gpu
    return mock.patch.object(gpu, "limits", gpu.limits._replace(software=kind == "software"))


settings = pytest.mark.parametrize(
    ("kind", "switch", "makes_way"),
    [("software", "", True), ("software", "0", True), ("software", "1", False), ("gpu", "", False)],
)


@settings
@pytest.mark.parametrize("use", ["clear", "keep"])
@pytest.mark.usefixtures("three_threads")
def test_a_large_upload_ends_torchs_idle_threads(use, kind, switch, makes_way, monkeypatch):
    monkeypatch.setenv("POOLGPU_KEEP_THREADS", switch)
    x = words(8 << 20).add_(1)
    before = thread_ids()
    with posing_as(kind):
        get_device().run(lambda job: getattr(job, use)(upload(job, x)))
    assert len(before - thread_ids()) == (2 if makes_way else 0)
    assert torch.get_num_threads() == 3


@settings
@pytest.mark.usefixtures("three_threads")
def test_a_modest_copy_runs_on_one_thread(kind, switch, makes_way, monkeypatch):
    monkeypatch.setenv("POOLGPU_KEEP_THREADS", switch)
    seen = []

    def fail(_):
        seen.append(torch.get_num_threads())
        raise KeyError

    with posing_as(kind), pytest.raises(KeyError):
        get_device().run(lambda job: job.upload(1 << 20, fail))
    assert seen == [1 if makes_way else 3]
    assert torch.get_num_threads() == 3


def pinned_threads():
    cores = {thread: os.sched_getaffinity(thread) for thread in thread_ids()}
    return {thread: own for thread, own in cores.items() if own != os.sched_getaffinity(0)}


def cpu_seconds(threads):
    return sum(t.user_time for t in psutil.Process().threads() if t.id in threads)


@settings
@pytest.mark.parametrize("fails", [False, True])
def test_mesas_threads_are_pinned_for_one_job(fails, kind, switch, makes_way, monkeypatch):
    monkeypatch.setenv("POOLGPU_KEEP_THREADS", switch)
    device, everywhere, pinned = get_device(), os.sched_getaffinity(0), {}

    def work(job):
        source = upload(job, words(3 << 20))
        for _ in range(8):
            record_add(job, source, 1)
        job.submit()
        pinned.update(pinned_threads())
        if fails:
            raise KeyError

    with posing_as(kind), pytest.raises(KeyError) if fails else contextlib.nullcontext():
        device.run(work)
    assert not pinned_threads()
    is_lavapipe = device.info.name.startswith("llvmpipe") and device.info.backend == "Vulkan"
    if not (makes_way and is_lavapipe):
        assert not pinned
    elif len(everywhere) == os.cpu_count() > 1:
        assert sorted(core for own in pinned.values() for core in own) == sorted(everywhere)
        assert cpu_seconds(pinned) > 0, "idle threads were pinned"


def test_a_thread_of_the_program_is_not_taken_for_the_drivers():
    cores, done = Cores(), threading.Event()
    thread = threading.Thread(target=done.wait)
    with cores.watching():
        thread.start()
    done.set()
    thread.join()
    assert thread.native_id not in cores._started
