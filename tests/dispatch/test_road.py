"""The way from a public function to its shader stays short and straight."""

import inspect
from pathlib import Path

import pytest

import poolgpu
from poolgpu._engines.webgpu.device import Job
from tests.dispatch.families import each_family, sample

ROOT = Path(poolgpu.__file__).parent
ROAD = ["_publish", "functional", "_arguments", "_dispatch", "_engines"]


@each_family
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_call_never_returns_to_a_package(pool, requires_grad, monkeypatch):
    stacks, dispatch = [], Job.dispatch

    def spy(*args):
        files = [Path(frame.filename) for frame in reversed(inspect.stack(0))]
        stacks.append([file.relative_to(ROOT) for file in files if file.is_relative_to(ROOT)])
        return dispatch(*args)

    monkeypatch.setattr(Job, "dispatch", spy)
    with poolgpu.backend("webgpu"):
        pool(sample().requires_grad_(requires_grad))

    assert stacks
    for files in stacks:
        # An op's own hooks, in `_ops`, may ask dispatch to run a further op.
        passed = [file.parts[0] for file in files if file.parts[0] != "_ops"]
        assert passed == sorted(passed, key=ROAD.index), files
        assert len(set(files)) <= 15, files
