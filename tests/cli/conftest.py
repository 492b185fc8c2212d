import functools
from types import SimpleNamespace

import pytest
from torch import nn

from poolgpu._cli import timing
from poolgpu._cli.bench.measuring import entrants, floors, measure_models, memory
from poolgpu._cli.bench.workloads import table
from poolgpu._cli.bench.workloads.calls import sliding
from poolgpu._cli.bench.workloads.models import Model
from poolgpu._cli.bench.workloads.workload import Workload
from poolgpu._engines.webgpu.device import adapters, device

TOY = Workload("small", "toy", sliding("max", 2, 3, 2, 1), (2, 3, 10, 10), peers="no ORT")
TOY_MODEL = Model(
    "toy model", lambda: nn.Sequential(nn.Conv2d(3, 3, 1), nn.MaxPool2d(3, 2, 1)), TOY.shape
)


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    """No test looks at how long anything took."""
    monkeypatch.setattr(timing, "ROUNDS", (2, 2))
    monkeypatch.setattr(timing, "WARM_UP", 0)
    monkeypatch.setattr(timing, "TIMED", 0)
    monkeypatch.setattr(timing, "wait_until_idle", lambda: None)
    monkeypatch.setattr(measure_models, "ROUNDS", 2)
    monkeypatch.setattr(floors, "_COPY_BYTES", {True: 1 << 20, False: 1 << 20})


@pytest.fixture(autouse=True)
def _malloc_untouched(monkeypatch):
    """The setting cannot be undone, and other tests measure this process's memory."""
    monkeypatch.setattr(memory, "keep_freed_memory", lambda: True)


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when a test adds to its `now`."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(entrants, "time", clock)
    return clock


@pytest.fixture
def no_adapter(monkeypatch):
    monkeypatch.setattr(adapters, "_handles", functools.cache(dict))
    monkeypatch.setattr(device, "_device", None)


@pytest.fixture
def only(monkeypatch):
    """Makes the benchmark run the given workloads in place of its own."""
    return lambda *chosen: monkeypatch.setattr(table, "WORKLOADS", list(chosen))


def rows(text):
    """The cells of every Markdown table's rows."""
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def row(text, name):
    """The first row that starts with `name`, by its table's headings."""
    for found in map(rows, text.split("\n\n")):
        for cells in found:
            if cells[0] == name:
                return dict(zip(found[0], cells, strict=True))
    pytest.fail(f"no row starts with {name}")
