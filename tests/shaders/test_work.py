"""The bound that keeps a GPU's watchdog quiet, with each variant's work counted on the device."""

import contextlib
import random
import re
from dataclasses import replace
from unittest import mock

import pytest

from poolgpu._engines.webgpu.device import Job, get_device
from tests.engines.webgpu.device.support import as_words
from tests.oracle import Call
from tests.shaders.forced import KNOBS, Forced, draw
from tests.shaders.support import baked, uniforms
from tests.watch import FULL, limited

# Where a shader takes in a cell, makes a result, or compares two keys of a median.
_FUNCTIONS = re.compile(r"^fn (load|finalize)\(.*\{$", re.MULTILINE)
_MOVES = re.compile(r"^fn (\w+_word|\w+_store|get_tally|set_tally)\(.*\{$", re.MULTILINE)
_STATEMENTS = re.compile(r"^ *(low = min|atomic(Max|Store)\(&y_)", re.MULTILINE)
_TICK = "atomicAdd(&ticks, 1);"


def ticking(source, binding):
    """The shader, counting its work in one more buffer."""
    entries = _FUNCTIONS if _FUNCTIONS.search(source) else _MOVES
    source = _STATEMENTS.sub(rf"{_TICK} \g<0>", entries.sub(rf"\g<0> {_TICK}", source))
    return f"{source}@group(0) @binding({binding}) var<storage, read_write> ticks: atomic<i32>;"


@contextlib.contextmanager
def counting():
    """Gives each submission as a list of its dispatches' (stated work, counter on the device)."""
    submissions, dispatch, submit = [[]], Job.dispatch, Job.submit

    def counted(job, source, buffers, uniforms, groups, work):
        ticks = job.keep(job.result(4))
        job.clear(ticks)
        dispatch(job, ticking(source, len(buffers) + 1), [*buffers, ticks], uniforms, groups, work)
        submissions[-1].append((work, ticks))

    def closing(job, *finished, **options):
        submissions.append([])
        submit(job, *finished, **options)

    with mock.patch.multiple(Job, dispatch=counted, submit=closing):
        yield submissions


def cut_finely(forced):
    """A limit on work that the variant's largest pass exceeds, or None if it has few workgroups."""
    steps = forced.planned().passes
    own = [step.work for step in steps if forced.variant in (step.variant, "separable")]
    # A dispatch holds a workgroup at least, and the last of a grid may be all but empty.
    least = max(step.work // uniforms(step)["threads"] * baked(step)["workgroup"] for step in steps)
    most = max(least, max(step.work for step in steps) // 4)
    return most if most < max(own, default=0) else None


def assert_bounded(forced, most):
    """The results are right, no dispatch does more than it states, and no submission too much."""
    with limited(work=most), counting() as submissions:
        forced.check()
    totals = []
    for dispatches in submissions:
        read = get_device().run(lambda job, own=dispatches: job.read(*(ticks for _, ticks in own)))
        done = [as_words(storage).item() for storage in read]
        for count, (work, _) in zip(done, dispatches, strict=True):
            assert count <= work, forced
        totals.append(sum(done))
    assert 0 < max(totals) <= most


@pytest.mark.parametrize("seed", range(20 if FULL else 1))
@pytest.mark.parametrize("variant", KNOBS)
def test_a_variant_does_no_more_than_it_states(variant, seed):
    rng = random.Random(f"{variant} {seed}")
    knobs = replace(KNOBS[variant], batch=(8, 24), option_percent=10, work=300_000)
    drawn = (draw(rng, variant, knobs) for _ in range(2000))
    taken = (forced for forced in drawn if forced.problems() and (FULL or forced.is_light()))
    forced = next(filter(cut_finely, taken))
    assert_bounded(forced, cut_finely(forced))


@pytest.mark.parametrize("kernel", [3, 4] if FULL else [3])
def test_a_medians_comparisons_count(kernel):
    call = Call("median_pool2d", (32, 4, 10, 12), {"kernel_size": kernel, "stride": 1})
    forced = Forced("median-tile", "software", call)
    assert_bounded(forced, cut_finely(forced))
