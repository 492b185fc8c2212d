"""Failures at chosen points of a job. tests/robustness has them through the public functions."""

import itertools
import os
import sys

import pytest
import torch

from poolgpu import DeviceError
from poolgpu._engines.webgpu.device import get_device, software
from poolgpu._engines.webgpu.device.faults import OutOfMemoryError
from tests.engines.webgpu.device.support import (
    LARGE,
    add,
    as_words,
    linux_only,
    lose_device,
    record_add,
    upload,
    words,
)
from tests.processes import with_new_device
from tests.watch import FULL


def interrupt_at(point):
    """Raise `KeyboardInterrupt` at that one of the places where Python looks for signals."""
    points = itertools.count()

    def profile(frame, event, _):
        ours = frame.f_globals["__name__"].startswith("poolgpu.")
        if ours and event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    return points


@with_new_device()
def test_an_interrupt_at_any_point_is_raised_and_harms_nothing():
    x = words(LARGE)
    earlier = add(x, -1)
    held = get_device().pool.in_use_bytes
    for point in itertools.count(step=1 if FULL else 3):
        reached = interrupt_at(point)
        try:
            add(x, point)
        except KeyboardInterrupt:
            pass
        else:
            sys.setprofile(None)
            assert next(reached) <= point, "the interrupt was swallowed"
            break
        assert torch.equal(add(x, -point), x - point)
        assert get_device().pool.in_use_bytes == held
    assert point > 50
    assert torch.equal(earlier, x - 1)


@with_new_device()
def test_a_device_lost_at_any_step_is_opened_anew():
    device, x = get_device(), words(LARGE)
    earlier = add(x, -1)
    kept = device.run(lambda job: job.keep(upload(job, x)))
    for step in range(3):
        steps = itertools.count()

        def maybe_lose(steps=steps, step=step):
            if next(steps) == step:
                lose_device()

        def work(job, maybe_lose=maybe_lose):
            maybe_lose()
            source = upload(job, x)
            maybe_lose()
            result = record_add(job, source, 1)
            maybe_lose()
            return job.read(result)[0]

        assert torch.equal(as_words(device.run(work)), x + 1)
    with pytest.raises(DeviceError, match="upload it again"):
        device.run(lambda job: job.read(kept)[0])
    with pytest.raises(DeviceError, match="lost"):
        device.run(lambda job: (lose_device(), job.read(upload(job, x))))
    assert torch.equal(add(x, 2), x + 2)
    assert torch.equal(earlier, x - 1)


def test_the_second_try_finds_the_pool_empty():
    device, idle = get_device(), []
    add(words(LARGE), 1)

    def work(job):
        idle.append(device.pool.idle_bytes)
        raise OutOfMemoryError("no room")

    with pytest.raises(DeviceError, match="no room"):
        device.run(work)
    assert [nbytes > 0 for nbytes in idle] == [True, False]


@linux_only
def test_a_full_file_system_under_the_driver_is_out_of_memory(monkeypatch):
    full = os.open("/proc/self/status", os.O_RDONLY)  # /proc has no free space
    monkeypatch.setattr(software, "FILES", [full])
    with pytest.raises(OutOfMemoryError, match="nearly full"):
        software.require_room(1)
    os.close(full)
