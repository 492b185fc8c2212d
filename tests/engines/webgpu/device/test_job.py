from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch

from poolgpu import DeviceError
from poolgpu._engines.webgpu.device import allocation_bytes, get_device, programs
from poolgpu._engines.webgpu.device.job import POISON
from tests.engines.webgpu.device.support import (
    ADD,
    LARGE,
    add,
    as_words,
    dispatch_add,
    record_add,
    upload,
    words,
)

sizes = pytest.mark.parametrize("count", [5, LARGE])


def run(work):
    return get_device().run(work)


@pytest.mark.parametrize("count", [0, 1, 63, 64, 65, 16_383, 16_384, 300_001])
def test_upload_dispatch_and_read(count):
    assert torch.equal(add(words(count), 7), words(count) + 7)


@pytest.mark.parametrize("nbytes", [1, 3, 17, 65_537])
def test_a_storage_holds_exactly_the_bytes_asked_for(nbytes):
    x = torch.randint(256, (nbytes,), dtype=torch.uint8)

    def work(job):
        source, result = upload(job, x), job.result(nbytes)
        job.dispatch(ADD, [source, result], (nbytes // 4 + 1).to_bytes(8, "little"), (257, 1, 1), 1)
        return job.read(source, result)

    for storage in run(work):
        assert torch.equal(torch.empty(0, dtype=torch.uint8).set_(storage), x)


@sizes
def test_commands_run_in_order_each_with_its_uniforms(count):
    def work(job):
        middle, first, second = job.scratch(4 * count), job.result(4 * count), job.result(4 * count)
        dispatch_add(job, [upload(job, words(count)), middle], 1)
        dispatch_add(job, [middle, first], 10)
        job.clear(middle)
        dispatch_add(job, [middle, second], 100)
        return job.read(first, second)

    first, second = map(as_words, run(work))
    assert torch.equal(first, words(count) + 11)
    assert second.tolist() == [100] * count


def test_a_shader_may_ignore_a_binding():
    def work(job):
        result = job.result(20)
        dispatch_add(job, [upload(job, words(5)), result, job.scratch(4)], 1)
        return job.read(result)[0]

    assert as_words(run(work)).tolist() == [1, 2, 3, 4, 5]


@sizes
def test_chunks_overlap(count):
    def work(job):
        done, running = [], None
        for chunk in range(4):
            result = record_add(job, upload(job, words(count) * chunk), chunk)
            job.submit(result)
            if running is not None:
                done += job.read(running)
            running = result
        return done + job.read(running)

    for _ in range(2):
        for chunk, storage in enumerate(run(work)):
            assert torch.equal(as_words(storage), (words(count) + 1) * chunk)


@sizes
@pytest.mark.parametrize("computed", [False, True])
def test_a_kept_buffer_serves_later_jobs_then_returns(count, computed):
    pool = get_device().pool
    before = pool.in_use_bytes

    def first(job):
        buffer = upload(job, words(count))
        return job.keep(record_add(job, buffer, 0) if computed else buffer)

    kept = run(first)
    assert pool.in_use_bytes == before + allocation_bytes(4 * count)
    add(words(count), 99)
    as_words(run(lambda job, kept=kept: job.read(kept)[0])).zero_()
    later = run(lambda job, kept=kept: job.read(record_add(job, kept, 2))[0])
    assert torch.equal(as_words(later), words(count) + 2)
    del kept, later
    assert pool.in_use_bytes == before
    assert torch.equal(add(words(count), 3), words(count) + 3)


def test_jobs_nest():
    def work(job):
        result = record_add(job, upload(job, words(9)), 1)
        return add(words(9), 2), as_words(job.read(result)[0])

    inner, outer = run(work)
    assert torch.equal(inner, words(9) + 2)
    assert torch.equal(outer, words(9) + 1)


def test_threads_take_turns():
    add(words(9), 1)
    with ThreadPoolExecutor(1) as threads:

        def work(_):
            other = threads.submit(add, words(9), 1)
            assert not wait([other], timeout=0.3).done
            return other

        assert torch.equal(run(work).result(), words(9) + 1)


def test_poison_covers_results_and_scratch():
    get_device().poison = True
    for storage in run(lambda job: job.read(job.result(12), job.scratch(12))):
        assert storage.tolist() == [POISON] * 12


def test_timings_get_one_entry_per_job(monkeypatch):
    monkeypatch.setattr(get_device(), "timings", [])
    add(words(5), 1)
    add(words(5), 1)
    assert [seconds > 0 for seconds in get_device().timings] == [True, True]


def use_after_read(job):
    result = record_add(job, upload(job, words(LARGE)), 1)
    storage = job.read(result)
    return storage, job.read(record_add(job, result, 1))


def use_after_job(job):
    return job.read(record_add(job, run(lambda inner: inner.scratch(4)), 1))


def too_many_workgroups(job):
    job.dispatch(ADD, [job.scratch(4), job.scratch(4)], bytes(8), (1 << 31, 1, 1), 1)


def past_the_binding_limit(job):
    job.dispatch(ADD, [job.scratch(4), job.scratch((1 << 20) + 1)], bytes(8), (1, 1, 1), 1)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (use_after_read, "has been read"),
        (use_after_job, "job has ended"),
        (too_many_workgroups, "2147483648"),
        (past_the_binding_limit, "a binding holds 1,048,576 bytes"),
        (lambda job: job.scratch(1 << 50), "past the adapter's"),
    ],
)
def test_misuse_is_an_error_and_not_an_abort(work, message, monkeypatch):
    device = get_device()
    monkeypatch.setattr(device, "limits", device.limits._replace(binding_bytes=1 << 20))
    with pytest.raises(DeviceError, match=message):
        run(work)
    assert torch.equal(add(words(LARGE), 1), words(LARGE) + 1)


@pytest.mark.parametrize("direction", ["in", "out"])
def test_a_failed_copy_leaves_its_tensor_readable(direction):
    seen = []

    def copy(memory):
        seen.append(memory.copy_(words(LARGE).view(torch.uint8)) if direction == "in" else memory)
        raise KeyError

    def work(job):
        if direction == "in":
            job.upload(4 * LARGE, copy)
        job.drain(record_add(job, upload(job, words(LARGE)), 0), copy)

    with pytest.raises(KeyError):
        run(work)
    add(words(LARGE), 1)
    assert torch.equal(seen[0].view(torch.int32), words(LARGE))


def test_a_shader_compiles_once():
    device, source = get_device(), f"{ADD}// compiled once"
    before = device.compiles
    for count in (3, 500):
        add(words(count), count, source)
    assert device.compiles == before + 1


def test_the_caches_are_bounded_and_drop_the_oldest(monkeypatch):
    device = get_device()
    monkeypatch.setattr(device, "_programs", programs.Programs(device._gpu))
    monkeypatch.setattr(programs, "MAX_PIPELINES", 2)
    monkeypatch.setattr(programs, "MAX_BIND_GROUPS", 3)
    for turn, name in enumerate("abacada"):
        assert torch.equal(add(words(4), turn, f"{ADD}// {name}"), words(4) + turn)
    assert device._programs.compiles == 4
    assert (len(device._programs.pipelines), len(device._programs.bind_groups)) == (2, 3)


def test_uploads_end_with_the_last_submission():
    def work(job):
        source = upload(job, words(5))
        job.submit(record_add(job, source, 1), is_last=True)
        return job.read(record_add(job, source, 2))[0]

    if get_device().shares_memory:
        with pytest.raises(DeviceError, match="has been read"):
            run(work)
    assert torch.equal(add(words(5), 3), words(5) + 3)
