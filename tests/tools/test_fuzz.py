"""A short random run, and proof that a fault in it would be reported."""

import itertools
import random
from math import inf, nan

import pytest

from poolgpu import functional as P
from poolgpu import onnx
from poolgpu.shaders import VARIANTS
from tests import oracle
from tests.oracle.generate import FAMILIES, REGIONS
from tests.processes import with_new_device
from tests.tools import fuzz
from tests.watch import FULL


def assert_a_short_run_finds_nothing(backend, calls):
    counts = fuzz.run(calls=calls, seed=1, reuse=16, backend=backend).outcomes
    assert counts.total() == calls
    assert counts["failed"] == 0
    assert counts["right"] and counts["right with backward"] and counts["refused as invalid"]


def test_a_short_run_finds_nothing_in_tensor_ops():
    assert_a_short_run_finds_nothing("torch", 240)


@with_new_device(GALLIVM_PERF=None, LP_NATIVE_VECTOR_WIDTH=None, OMP_NUM_THREADS="1")
def test_a_short_run_finds_nothing_in_shaders():
    """With Mesa's compiler as users have it, whatever the suite sets to compile faster."""
    assert_a_short_run_finds_nothing("webgpu", 240 if FULL else 128)


def test_the_report_counts_windows_and_variants(capsys):
    report = fuzz.run(calls=32, seed=1, reuse=8, backend="webgpu")
    assert report.variants["k2s2-vec4"] >= 1 and report.variants["box"] >= 1
    assert (("sliding", 2, 2, 1, 0),) * 2 in report.windows and len(report.windows) <= 4
    assert f"{len(report.windows)} distinct windows" in capsys.readouterr().out


def test_every_variant_gets_its_turn():
    drawn = itertools.islice(fuzz.series(random.Random(0), forces=True), 2 * len(VARIANTS))
    assert {case.variant for _, _, case in drawn if case} == {v.name for v in VARIANTS}


def test_every_public_function_is_drawn():
    rng, knobs = random.Random(0), oracle.Knobs(FAMILIES + REGIONS, size=(1, 3), kernel=(1, 2))
    drawn = {oracle.random_call(rng, knobs).function for _ in range(3000)}
    # ONNX's two operators over boxes are held to its own node cases.
    operators = {f"onnx.{name}" for name in onnx.__all__ if "pool" in name and "roi" not in name}
    assert drawn == set(P.__all__) | operators


def test_each_failure_prints_a_line_that_reproduces_it(monkeypatch, capsys):
    right = P.sum_pool2d
    monkeypatch.setattr(P, "sum_pool2d", lambda *args, **kwargs: right(*args, **kwargs)[..., 1:])
    monkeypatch.setattr(
        fuzz, "MIX", [(1, oracle.Knobs(families=("sum",), spellings=("torch",), ranks=(2,)))]
    )
    assert fuzz.main(["--calls", "5", "--backend", "torch"]) == 1

    lines = [line.strip() for line in capsys.readouterr().out.splitlines() if "check(" in line]
    assert len(lines) > 1
    with pytest.raises(AssertionError, match="output"):
        eval(lines[0], vars(oracle) | {"inf": inf, "nan": nan})
