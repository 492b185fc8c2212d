"""Threads, forks, data loaders, Ctrl-C and exit."""

import gc
import os
import random
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import poolgpu
import poolgpu.functional as pf
from poolgpu._webgpu.device import get_device
from tests.processes import in_new_process, python
from tests.robustness.support import assert_works, expected, image, pool
from tests.watch import shaders_winning

# torch's own thread pool does not survive a fork either.
forks = in_new_process(OMP_NUM_THREADS="1")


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
    assert load("spawn", "webgpu") == []
    assert load("fork", "auto") == []
    with shaders_winning():
        (warning,) = load("fork", "auto")
    assert "forked" in warning
    with pytest.raises(poolgpu.DeviceError, match="spawn"):
        load("fork", "webgpu")
    assert_works()


def in_child(work):
    """Start `work` in a forked child, and return a function that lets it run and awaits it."""
    waiting, go = os.pipe()
    if not (pid := os.fork()):
        signal.alarm(120)
        os.close(go)  # If the parent fails first, the read ends.
        os.read(waiting, 1)
        work()
        sys.exit()  # through the interpreter's and the drivers' shutdown

    def finish():
        os.write(go, b"!")
        assert os.waitpid(pid, 0)[1] == 0

    return finish


@forks
def test_a_fork_gives_each_side_its_own_results():
    xs = [image(seed, side=160) for seed in range(3)]
    written, dropped, kept = map(pool, xs)
    array = written.numpy()
    device = get_device()
    idle = device.pool.idle_bytes
    assert device.pool.in_use_bytes >= 3 * kept.nbytes or not device.shares_memory

    def child():
        assert torch.equal(torch.from_numpy(array), expected(xs[0]))
        assert torch.equal(dropped, expected(xs[1]))
        assert torch.equal(kept, expected(xs[2]))
        kept.zero_()

    finish = in_child(child)
    written.zero_()
    dropped = None
    assert device.pool.idle_bytes == idle, "a buffer alive at a fork was recycled"
    for seed in range(3, 6):
        pool(image(seed, side=160))
    finish()
    assert torch.equal(kept, expected(xs[2]))

    # A fork in the middle of another thread's call.
    stop = threading.Event()

    def busy():
        while not stop.is_set():
            assert_works()

    with ThreadPoolExecutor(1) as threads:
        working = threads.submit(busy)
        for _ in range(5):
            process = torch.multiprocessing.get_context("fork").Process(target=refused)
            process.start()
            process.join(120)
            assert process.exitcode == 0
        stop.set()
        working.result()


def refused():
    with pytest.raises(poolgpu.DeviceError, match="forked"):
        pool(image())


def echo(inbox, outbox):
    outbox.put(inbox.get().double().sum().item())


@forks
def test_a_result_goes_through_a_queue():
    context = torch.multiprocessing.get_context("fork")
    inbox, outbox = context.Queue(), context.Queue()
    context.Process(target=echo, args=(inbox, outbox), daemon=True).start()
    inbox.put(pool(image()))
    pool(image(1))
    assert outbox.get(timeout=120) == expected(image()).double().sum().item()


@in_new_process()
def test_ctrl_c_in_the_middle_of_a_call():
    x = image(side=512)
    earlier = pool(x)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for turn in range(1, 31):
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
    done = python(code)
    assert (done.stdout, done.stderr) == ("True True\n", "")


class OwnMemory(Dataset):
    """Whether a worker sees the results, and how much memory it has that no other process has."""

    def __init__(self, results, wanted):
        self.results, self.wanted = results, wanted

    def __len__(self):
        return 4

    def __getitem__(self, index):
        is_right = all(torch.equal(y, self.wanted) for y in self.results[index::10])
        return is_right, psutil.Process().memory_full_info().uss


def assert_workers_stay_small(shape, count):
    x = torch.randn(shape)
    results = [pf.max_pool1d(x, 1) for _ in range(count)]
    assert get_device().pool.in_use_bytes <= 110 << 20
    loader = DataLoader(OwnMemory(results, x), None, num_workers=4, multiprocessing_context="fork")
    for is_right, nbytes in loader:
        assert is_right and nbytes < 150e6
    # Once they are gone, results lie in the adapter's memory again.
    del loader, results
    gc.collect()
    y = pf.max_pool1d(x, 1)
    assert (get_device().pool.in_use_bytes >= y.nbytes) == get_device().shares_memory


@forks
def test_many_results_make_no_worker_large():
    assert_workers_stay_small((1, 16, 1024), 5000)
    assert_workers_stay_small((1, 1024, 4096), 20)
