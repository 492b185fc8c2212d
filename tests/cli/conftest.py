import os
import subprocess
import sys
from pathlib import Path

import pytest

import poolgpu
from poolgpu._cli import timing
from poolgpu._cli.bench import floors, workloads
from poolgpu._cli.bench.calls import sliding
from poolgpu._cli.bench.workloads import Workload

TOY = Workload("small", "toy", sliding("max", 2, 3, 2, 1), (2, 3, 10, 10))


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    """No test looks at how long anything took."""
    monkeypatch.setattr(timing, "ROUNDS", (3, 3))
    monkeypatch.setattr(floors, "_COPY_BYTES", {True: 1 << 20, False: 1 << 20})


@pytest.fixture
def only(monkeypatch):
    """Makes the benchmark run the given workloads in place of its own."""
    return lambda *chosen: monkeypatch.setattr(workloads, "WORKLOADS", list(chosen))


def start(*arguments, **environment):
    """`python -m poolgpu` in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "poolgpu", *map(str, arguments)],
        cwd=Path(poolgpu.__file__).parents[1],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
