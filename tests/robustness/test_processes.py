"""Threads, forks, data loaders, Ctrl-C and exit."""

import os
import random
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import poolgpu
from poolgpu._engines.webgpu.device import list_adapters
from tests.processes import WITH_WGPU, in_new_process, python, with_new_device
from tests.robustness.support import assert_works, expected, image, pool
from tests.watch import FULL, shaders_winning

# torch's own thread pool does not survive a fork either.
forks = with_new_device(OMP_NUM_THREADS="1")


def test_eight_threads_at_once():
    def train(seed):
        for step in range(8):
            x = image(8 * seed + step, side=random.choice([8, 128])).requires_grad_()
            y, wanted = pool(x), expected(x)
            assert torch.equal(y, wanted)
            assert torch.equal(*(torch.autograd.grad(out, x, out)[0] for out in (y, wanted)))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(train, range(8)))


class Pooled(Dataset):
    def __init__(self, backend):
        self.backend = backend

    def __len__(self):
        return 4

    def __getitem__(self, index):
        with warnings.catch_warnings(record=True) as caught, poolgpu.backend(self.backend):
            warnings.simplefilter("always")
            return pool(image(index)), [str(warning.message) for warning in caught]


def load(method, backend, workers=1):
    """Check what a loader gives, and return its workers' warnings."""
    loader = DataLoader(
        Pooled(backend), None, num_workers=workers, multiprocessing_context=method, timeout=120
    )
    results, messages = zip(*loader, strict=True)
    assert all(torch.equal(results[index], expected(image(index))) for index in range(4))
    return [message for some in messages for message in some]


@forks
def test_data_loaders_before_and_after_the_parent_uses_the_device():
    assert load("fork", "webgpu", workers=2) == []
    assert_works()
    if FULL:  # A spawned worker is a new process like any other, and imports torch anew.
        assert load("spawn", "webgpu") == []
    assert load("fork", "auto") == []
    with shaders_winning():
        (warning,) = load("fork", "auto")
    assert "forked" in warning
    with pytest.raises(poolgpu.DeviceError, match="spawn"):
        load("fork", "webgpu")
    assert_works()


@forks
def test_a_forked_child_exits_cleanly_through_the_drivers_shutdown():
    assert_works()
    if not (pid := os.fork()):
        signal.alarm(120)
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0


@forks
def test_a_fork_in_the_middle_of_another_threads_call():
    assert_works()
    stop, statuses = threading.Event(), []

    def busy():
        while not stop.is_set():
            assert_works()

    with ThreadPoolExecutor(1) as threads:
        working = threads.submit(busy)
        for _ in range(5):
            process = torch.multiprocessing.get_context("fork").Process(target=refused, daemon=True)
            process.start()
            process.join(30)
            statuses.append(process.exitcode)
        stop.set()
        working.result()
    assert statuses == [0] * 5


def refused():
    with pytest.raises(poolgpu.DeviceError, match="forked"):
        pool(image())
    with pytest.raises(poolgpu.DeviceError, match="forked"):
        list_adapters()


@in_new_process()
def test_ctrl_c_in_the_middle_of_a_call():
    x = image(side=512)
    earlier = pool(x)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for turn in range(1, 31, 1 if FULL else 2):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, turn * 0.0007)
            for _ in range(1000):
                pool(x)
        assert_works(turn)
    assert torch.equal(earlier, expected(x))


def test_exit_with_results_alive():
    code = """
import atexit
from tests.robustness.support import expected, image, pool

atexit.register(lambda: print(alive.equal(expected(image())), pool(image()).equal(alive)))
alive = pool(image())
cycle = [pool(image(1).requires_grad_()), pool(image(2)).numpy()]
cycle.append(cycle)
"""
    done = python(code, imports=WITH_WGPU)
    assert (done.stdout, done.stderr) == ("True True\n", "")
