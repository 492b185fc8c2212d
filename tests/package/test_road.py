"""The way from a public function to its shader stays short and straight."""

import inspect
import itertools
from pathlib import Path

import pytest

import poolgpu
from poolgpu._webgpu.device import Job
from tests.ops.families import each_family, sample

ROOT = Path(poolgpu.__file__).parent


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
        packages = [name for name, _ in itertools.groupby(file.parts[0] for file in files)]
        # An op's own hooks, in `_core`, may ask `_ops` to run a further op.
        assert list(dict.fromkeys(packages))[:2] == ["functional", "_ops"]
        assert packages.count("functional") == packages.count("_webgpu") == 1
        assert len(set(files)) <= 12, files
