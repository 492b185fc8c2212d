"""Changes what the planner is told, and sees which plans really run."""

import contextlib
import os
from unittest import mock

from poolgpu._dispatch import routing, shortcuts
from poolgpu._engines.webgpu import planning, transfer
from poolgpu._engines.webgpu.costs import SPEEDS, Speed
from poolgpu._engines.webgpu.device import get_device

FULL = os.environ.get("POOLGPU_TEST_FULL") == "1"


@contextlib.contextmanager
def shaders_winning():
    """`auto` gives every call to the shaders, as if it were large and the adapter took no time."""
    with (
        mock.patch.dict(SPEEDS, dict.fromkeys(SPEEDS, Speed(-1, 0, 0))),
        mock.patch.object(routing, "FEW_CELLS", 0),
        mock.patch.object(routing, "_fastest", routing._fastest.__wrapped__),
        mock.patch.object(shortcuts, "attempt", lambda *call: None),
    ):
        yield


class Runs(list):
    """The (problem, plan) of each job."""

    @property
    def passes(self):
        return [step for _, ran in self for step in ran.passes]

    @property
    def variants(self):
        """Those that took a problem, including the ones that only cut it into stages."""
        return {choice.taken for _, ran in self for choice in ran.choices}


@contextlib.contextmanager
def watching(*, dry=False):
    """Gives the `Runs` made inside. A `dry` run compiles nothing, and its results are junk."""
    runs, record = Runs(), transfer.record

    def spy(job, problem, ran, *rest):
        runs.append((problem, ran))
        return record(job, problem, ran._replace(passes=()) if dry else ran, *rest)

    with mock.patch.object(transfer, "record", spy):
        yield runs


@contextlib.contextmanager
def all_compiling():
    """Fails if the driver refuses a shader inside, which the planner would otherwise hide."""
    before = get_device().refused
    yield
    messages = [message for _, message in get_device().refused - before]
    assert not messages, f"compile: {messages[0]}"


def limited(**limits):
    """A context in which the adapter has other limits."""
    device = get_device()
    return mock.patch.object(device, "limits", device.limits._replace(**limits))


def forcing(*variants):
    """A context in which `variants` take every problem that they can, in this order."""
    return mock.patch.object(planning, "FORCED", variants)
