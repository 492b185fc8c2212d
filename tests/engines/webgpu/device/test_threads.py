"""What a job does to the other threads of the process."""

from unittest import mock

import psutil
import pytest
import torch

from poolgpu._engines.webgpu.device import get_device
from tests.engines.webgpu.device.support import linux_only, upload, words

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
