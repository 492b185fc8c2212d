"""The most kernels and traffic that the `triton` backend may take on the benchmark's workloads."""

import pytest

from poolgpu._cli.bench.measuring.counts import count
from poolgpu._cli.bench.workloads.table import WORKLOADS

ONE_PASS = ("small", "amp", "reduce", "blur", "median 3", "median 5", "median 7")
BY_AXIS = ("large", "std 31", "std 101", "logsumexp 31")


def each(*names):
    """A name is a group's, or a workload's among the statistics."""
    chosen = [w for w in WORKLOADS if (w.name if w.group == "statistics" else w.group) in names]
    assert set(names) <= {name for w in chosen for name in (w.group, w.name)}
    return pytest.mark.parametrize("workload", chosen, ids=lambda workload: workload.label)


def assert_at_most(workload, kernels, with_backward, traffic):
    counts = count(workload)["counts"]
    assert not [step["missing"] for step in counts.values() if "missing" in step]
    forward = counts["forward"]
    assert 1 <= forward["kernels"] <= kernels
    assert forward["kernels"] < counts["with_backward"]["kernels"] <= with_backward
    assert 1 <= forward["traffic_bytes"] / forward["least_bytes"] <= traffic


@each(*ONE_PASS)
def test_one_kernel_each_way(workload):
    assert_at_most(workload, 1, 2, traffic=1.3)


@each(*BY_AXIS)
def test_one_kernel_for_each_axis(workload):
    axes = len(workload.shape) - 2
    assert_at_most(workload, axes, 2 * axes + 2, traffic=2.5 * axes)


@each("disk 31")
def test_a_few_kernels_for_a_disk(workload):
    assert_at_most(workload, 4, 8, traffic=12)
