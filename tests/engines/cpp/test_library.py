"""Building the kernels, keeping them, and doing without."""

import os
import signal
import warnings

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.cpp import library
from tests.dispatch.families import sample
from tests.engines.cpp.support import on_kernels, twice
from tests.engines.tensor.support import changed
from tests.processes import in_new_process

X = sample((2, 3, 6))
INDICES = (torch.arange(6) * 2).expand(2, 3, 6)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, and a process that has loaded nothing."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *args, **kwargs: tmp_path / "cache")
    library._function.cache_clear()
    yield tmp_path / "cache" / "kernels"
    library._function.cache_clear()


def unpooled():
    """The number of runs of the kernel that is quickest to build."""
    library._function.cache_clear()
    with on_kernels() as runs, warnings.catch_warnings(action="error"):
        y = twice(P.max_unpool1d)(X, INDICES, 2)
    assert torch.equal(y[..., ::2], X) and not y[..., 1::2].any()
    return runs.total()


def test_a_kernel_is_built_once(folder, monkeypatch):
    assert unpooled() == 2
    assert [path.suffix for path in folder.iterdir()] == [".so"]
    monkeypatch.delattr(library.subprocess, "run")
    assert unpooled() == 2


def test_a_damaged_kernel_is_built_again(folder, tmp_path):
    unpooled()
    (built,) = folder.iterdir()
    # The loader would know the first path, and not open it again.
    other = tmp_path / "other" / "kernels" / built.name
    other.parent.mkdir(parents=True)
    other.write_bytes(b"")
    with changed(("platformdirs.user_cache_path", lambda *args, **kwargs: other.parents[1])):
        assert unpooled() == 2
    assert other.read_bytes() == built.read_bytes()


def test_a_cache_that_cannot_be_made_is_not_needed(folder):
    folder.parent.write_text("a file")
    assert unpooled() == 2


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("none", "there is no compiler 'none'"),
        ("c++ --no-such-option", "extremes.cpp did not build: "),
    ],
)
def test_tensor_ops_serve_without_a_compiler(command, reason, folder, monkeypatch):
    monkeypatch.setenv("POOLGPU_CXX", command)
    assert unpooled() == 0
    with changed(), poolgpu.backend("auto"):
        plan = poolgpu.explain(P.max_pool2d, torch.empty(8, 8, 32, 32, device="meta"), 2)
    assert plan.backend == "torch" and reason in plan.details()
    assert not list(folder.glob("*"))


def test_a_tiny_call_builds_nothing(folder):
    with changed(), poolgpu.backend("auto"):
        twice(P.avg_pool2d)(sample((4, 4, 16, 16)).requires_grad_(), 3, 1).sum().backward()
    assert not folder.exists()


def test_explain_names_the_kernels():
    x = torch.empty(8, 8, 32, 32, device="meta")
    with changed(), poolgpu.backend("auto"):
        for plan in (
            poolgpu.explain(P.max_pool2d, x, 2),
            poolgpu.explain(P.roi_pool, x, x[0, 0, :, :5], 2),
        ):
            assert plan.backend == "torch" and "C++ kernels would take" in str(plan)
    with poolgpu.backend("torch"):
        assert "C++" not in poolgpu.explain(P.max_pool2d, x, 2).details()


@in_new_process(timeout=60, POOLGPU_BACKEND="auto", OMP_NUM_THREADS="2")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    x = torch.arange(1 << 18).float().view(16, 16, 32, 32)
    wanted = P.max_pool2d(x, 2).numpy()
    if not (pid := os.fork()):
        signal.alarm(20)
        os._exit(int((P.max_pool2d(x, 2).numpy() != wanted).any()))
    assert os.waitpid(pid, 0)[1] == 0
